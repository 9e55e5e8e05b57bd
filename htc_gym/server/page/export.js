// Taking a job's file back with its labels.
import { request } from "./api.js";
import { cancelButton, h, openForm, tickBox, toast } from "./dom.js";
import { reportFailure } from "./failures.js";

const FORMATS = { "": "As it was brought", csv: "CSV", tsv: "TSV", xlsx: "Excel", jsonl: "JSON Lines" };
const STILL_READING = "The model is still reading, so every row that no one has reviewed is marked as needing review.";

/** `isTriaged()` says whether the model has read the whole job. */
export function exportControls(jobId, isTriaged) {
  const button = h("button.export", { onclick: () => exportAs() }, "Export");
  const more = h("button", { onclick: askHow, "aria-label": "Export as", title: "Export as" }, "▾");

  async function exportAs(format, guesses) {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    if (!isTriaged()) toast(STILL_READING);
    await download(jobId, format, guesses);
    button.ariaBusy = null;
  }

  function askHow() {
    const options = Object.entries(FORMATS).map(([value, name]) => h("option", { value }, name));
    openForm(
      "Export",
      (data) => exportAs(data.get("format"), data.get("guesses")),
      h("label", {}, "Format", h("select", { name: "format" }, options)),
      h("p.quiet", {}, "A row that still waits is marked as needing review. It gets:"),
      tickBox("radio", { name: "guesses", value: "true", checked: true }, "The model's best guess, as in the estimate"),
      tickBox("radio", { name: "guesses", value: "false" }, "Only the levels that meet the precision"),
      h("div.tools", {}, h("button.primary", {}, "Download"), cancelButton()),
    );
  }
  return h("span.joined", {}, button, more);
}

/** Save a job's export. A plain link could not send the token, nor show a refusal. */
export async function download(jobId, format = "", guesses = "true") {
  const query = new URLSearchParams({ guesses });
  if (format) query.set("format", format);
  try {
    const response = await request("GET", `jobs/${jobId}/export?${query}`);
    const encodedName = response.headers.get("Content-Disposition").split("''")[1];
    const href = URL.createObjectURL(await response.blob());
    h("a", { href, download: decodeURIComponent(encodedName) }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    reportFailure(`The export failed: ${error.message}`);
  }
}

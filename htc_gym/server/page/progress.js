// A job's progress, and its export. Every view of a job has these at the top.
import { call, request } from "./api.js";
import { count, fill, h, number, onChange, openDialog, percent, toast } from "./dom.js";

const STATES = { filed: "filed by the model", reviewed: "reviewed", waiting: "waiting" };

/** Return the element, and a function that shows a job in it. `tools` are more buttons. */
export function jobHeader(id, ...tools) {
  const title = h("h1"),
    bar = h("div.bar", { "aria-hidden": "true" }),
    figures = h("ul.figures"),
    notes = h("div.notes");
  const parts = Object.keys(STATES).map((state) => bar.appendChild(h(`span.${state}`)));
  const element = h(
    "section.job",
    { "aria-label": "Progress" },
    h("div.row", {}, title, h("div.tools", {}, tools, exportControls(id))),
    bar,
    figures,
    notes,
  );

  const showNotes = onChange((precision, refusal) => {
    const change = h("button.plain", { onclick: () => askForPrecision(id, precision) }, "Try another precision");
    fill(notes, refusal && h("p.notice", {}, `Every document waits for review, because ${refusal}. `, change));
  });
  const show = onChange((job) => {
    fill(title, job.name).title = job.name;
    Object.keys(STATES).forEach((state, at) => (parts[at].style.width = percent(job[state] / job.documents)));
    const words = { ...STATES, filed: job.refusal ? STATES.filed : `filed at ${percent(job.precision)} precision` };
    const figure = (name, value, text) => h(`li.${name}`, {}, h("b", {}, value), ` ${text}`);
    fill(
      figures,
      Object.entries(words).map(([state, text]) => figure(state, number(job[state]), text)),
      job.sorted < job.documents &&
        h("li.sorting", {}, `The model has read ${number(job.sorted)} of ${count(job.documents, "document")}`),
      figure("questions", job.questions_a_document?.toFixed(1) ?? "–", "questions a document"),
      job.reviewers > 1 && figure("people", job.reviewers, "people at work"),
    );
    showNotes(job.precision, job.refusal);
  });
  return [element, show];
}

export function askForPrecision(id, precision) {
  const input = h("input", {
    type: "number",
    min: 1,
    max: 99.999,
    step: "any",
    required: true,
    value: +(100 * precision).toFixed(4),
  });
  const onsubmit = async (event) => {
    event.preventDefault();
    dialog.close();
    await call("PATCH", `jobs/${id}`, { precision: +(input.value / 100).toFixed(6) }).catch((error) =>
      toast(error.message),
    );
    dispatchEvent(new Event("refresh"));
  };
  const form = h(
    "form.stack",
    { onsubmit },
    h("h2", {}, "How often must filed labels be right?"),
    h(
      "p.quiet",
      {},
      "The more you ask, the more documents wait for review. Those that someone has worked on stay as they are.",
    ),
    h("label", {}, "Precision, in %", input),
    h("button.primary", {}, "Sort again"),
  );
  const dialog = openDialog(h("dialog", { "aria-label": "Precision" }, form));
  input.select();
}

function exportControls(id) {
  const formats = { "": "Auto", csv: "CSV", tsv: "TSV", xlsx: "Excel", jsonl: "JSON Lines" };
  const select = h(
    "select",
    { "aria-label": "Format of the export" },
    Object.entries(formats).map(([value, name]) => h("option", { value }, name)),
  );
  const button = h("button.export", { onclick }, "Export");

  async function onclick() {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    await download(id, select.value);
    button.ariaBusy = null;
  }
  return h("span.joined", {}, button, select);
}

/** A plain link could not send the token, nor show a refusal. */
export async function download(id, format) {
  try {
    const response = await request("GET", `jobs/${id}/export${format ? `?format=${format}` : ""}`);
    const name = decodeURIComponent(response.headers.get("Content-Disposition").split("''")[1]);
    const href = URL.createObjectURL(await response.blob());
    h("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    toast(error.message);
  }
}

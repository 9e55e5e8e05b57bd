// A job's progress, and its export. Every view of a job has these at the top.
import { call, request } from "./api.js";
import { count, fill, h, number, onChange, openDialog, percent, rounded, toast } from "./dom.js";

const STATES = { filed: "filed by the model", reviewed: "reviewed", waiting: "waiting" };
const EXPORT_FORMATS = { "": "Auto", csv: "CSV", tsv: "TSV", xlsx: "Excel", jsonl: "JSON Lines" };
const PRECISION_ADVICE =
  "The more you ask, the more documents wait for review. Those that someone has worked on stay as they are.";

/** Return the `element`, and `show(job)`, which draws a job in it. `tools` are more buttons. */
export function jobHeader(jobId, ...tools) {
  const title = h("h1");
  const barParts = new Map(Object.keys(STATES).map((state) => [state, h(`span.${state}`)]));
  const figures = h("ul.figures");
  const notes = h("div.notes");
  const element = h(
    "section.job",
    { "aria-label": "Progress" },
    h("div.row", {}, title, h("div.tools", {}, tools, exportControls(jobId))),
    h("div.bar", { "aria-hidden": "true" }, ...barParts.values()),
    figures,
    notes,
  );

  const showRefusal = onChange((precision, refusal) => {
    const button = h("button.plain", { onclick: () => askForPrecision(jobId, precision) }, "Try another precision");
    fill(notes, refusal && h("p.notice", {}, `Every document waits for review, because ${refusal}. `, button));
  });
  const show = onChange((job) => {
    fill(title, job.name);
    title.title = job.name;
    for (const [state, part] of barParts) part.style.width = percent(job[state] / job.documents);
    fill(figures, jobFigures(job));
    showRefusal(job.precision, job.refusal);
  });
  return { element, show };
}

function jobFigures(job) {
  const figure = (className, value, caption) => h(`li.${className}`, {}, h("b", {}, value), ` ${caption}`);
  const captions = { ...STATES };
  if (!job.refusal) captions.filed = `filed at ${percent(job.precision, 3)} precision`;

  const figures = Object.entries(captions).map(([state, caption]) => figure(state, number(job[state]), caption));
  if (job.sorted < job.documents) {
    const progress = `The model has read ${number(job.sorted)} of ${count(job.documents, "document")}`;
    figures.push(h("li.triaging", {}, progress));
  }
  figures.push(figure("questions", job.questions_a_document?.toFixed(1) ?? "–", "questions a document"));
  if (job.reviewers > 1) figures.push(figure("people", job.reviewers, "people at work"));
  return figures;
}

export function askForPrecision(jobId, currentPrecision) {
  const value = rounded(100 * currentPrecision, 4);
  const input = h("input", { type: "number", min: 1, max: 99.999, step: "any", required: true, value });

  async function onsubmit(event) {
    event.preventDefault();
    dialog.close();
    const precision = rounded(input.value / 100, 6);
    await call("PATCH", `jobs/${jobId}`, { precision }).catch((error) => toast(error.message));
    dispatchEvent(new Event("refresh"));
  }

  const form = h(
    "form.stack",
    { onsubmit },
    h("h2", {}, "How often must filed labels be right?"),
    h("p.quiet", {}, PRECISION_ADVICE),
    h("label", {}, "Precision, in %", input),
    h("button.primary", {}, "Sort again"),
  );
  const dialog = openDialog(h("dialog", { "aria-label": "Precision" }, form));
  input.select();
}

function exportControls(jobId) {
  const options = Object.entries(EXPORT_FORMATS).map(([value, name]) => h("option", { value }, name));
  const select = h("select", { "aria-label": "Format of the export" }, options);
  const button = h("button.export", { onclick }, "Export");

  async function onclick() {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    await download(jobId, select.value);
    button.ariaBusy = null;
  }
  return h("span.joined", {}, button, select);
}

/** Save a job's export. A plain link could not send the token, nor show a refusal. */
export async function download(jobId, format) {
  const query = format ? `?format=${format}` : "";
  try {
    const response = await request("GET", `jobs/${jobId}/export${query}`);
    const encodedName = response.headers.get("Content-Disposition").split("''")[1];
    const href = URL.createObjectURL(await response.blob());
    h("a", { href, download: decodeURIComponent(encodedName) }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    toast(error.message);
  }
}

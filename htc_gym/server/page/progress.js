// How far a job has come, and what to do next. Every view of a job has this at the top.
import { call } from "./api.js";
import { count, fill, h, number, onChange, percent, refill } from "./dom.js";
import { download, exportControls } from "./export.js";
import { plainWords } from "./failures.js";
import { sendChange } from "./models.js";
import { askForPrecision, setPrecision } from "./precision.js";

const STATES = { filed: "filed by the model", reviewed: "reviewed", waiting: "waiting" };

/**
 * Return the `element`, `show(job)`, which draws a job in it, and `refreshProgress(status)`, which asks for the
 * estimate and gives true if a newer one is on its way. `tools` are more buttons.
 */
export function jobHeader(jobId, ...tools) {
  let shownJob;
  const title = h("h1");
  const barParts = new Map(Object.keys(STATES).map((state) => [state, h(`span.${state}`)]));
  const figures = h("ul.figures");
  const outlook = h("div.outlook");
  const firstReviewer = h("p.quiet.first-reviewer");
  const notes = h("div.notes");
  const exporting = exportControls(jobId, () => shownJob?.sorted === shownJob?.documents);
  const element = h(
    "section.job",
    { "aria-label": "Progress" },
    h("div.row", {}, title, h("div.tools", {}, tools, exporting)),
    h("div.bar", { "aria-hidden": "true" }, ...barParts.values()),
    figures,
    outlook,
    firstReviewer,
    notes,
  );

  const showWhyNoneFiled = onChange((precision, sentences) => {
    const button = h("button.plain", { onclick: () => askForPrecision(jobId, precision) }, "Try another precision");
    const [first, ...rest] = sentences;
    const more = h("p", {}, rest.join(" "), " ", button);
    fill(notes, first && h("details.notice", {}, h("summary", {}, `Nothing is filed, because ${first}`), more));
  });
  const show = onChange((job) => {
    shownJob = job;
    fill(title, job.name);
    title.title = job.name;
    for (const [state, part] of barParts) part.style.width = percent(job[state] / job.documents);
    fill(figures, jobFigures(job));
    showWhyNoneFiled(job.precision, whyNoneFiled(job));
  });
  const showOutlook = onChange((words, step, unlearned, precision) => {
    refill(outlook, h("p.estimate", {}, words), h("p.next", {}, nextStep(jobId, step, unlearned, precision)));
  });

  const showFirstReviewer = onChange((words) => fill(firstReviewer, words));

  async function refreshProgress(status) {
    const progress = await call("GET", `jobs/${jobId}/progress`);
    if (!shownJob) return true;
    const step = status.updating && progress.next_step === "review" ? "learning" : progress.next_step;
    const unlearned = progress.unlearned + (progress.llm?.unlearned ?? 0);
    showOutlook(estimateWords(progress, shownJob), step, unlearned, shownJob.precision);
    showFirstReviewer(firstReviewerWords(progress.llm));
    return (!progress.is_current || Boolean(progress.llm?.is_asking)) && !shownJob.failure;
  }
  return { element, show, refreshProgress };
}

/** Return the sentences that say why the model has filed nothing, or none if it has. */
function whyNoneFiled(job) {
  if (!job.waiting) return [];
  if (job.refusal) return `${plainWords(job.refusal)}.`.split(/(?<=\.) /);
  if (job.filed || job.sorted < job.documents) return [];
  return [`the model is not sure enough of any document for ${percent(job.precision, 3)} precision.`];
}

function jobFigures(job) {
  const figure = (className, value, caption) => h(`li.${className}`, {}, h("b", {}, value), ` ${caption}`);
  const captions = { ...STATES };
  if (!job.refusal) captions.filed = `filed at ${percent(job.precision, 3)} precision`;

  const figures = Object.entries(captions).map(([state, caption]) => figure(state, number(job[state]), caption));
  if (job.sorted < job.documents && !job.failure) {
    const progress = `The model has read ${number(job.sorted)} of ${count(job.documents, "document")}`;
    figures.push(h("li.triaging.working", {}, progress));
  }
  if (job.reviewed) figures.push(figure("questions", job.questions_a_document.toFixed(1), "questions a document"));
  if (job.reviewers > 1) figures.push(figure("people", job.reviewers, "people at work"));
  return figures;
}

function estimateWords({ estimate, why_no_estimate, reviews_left }, job) {
  if (why_no_estimate) return `There is no estimate: ${why_no_estimate}.`;
  if (job.failure) return `The model gave up reading this file: ${job.failure}.`;
  if (!estimate) return "How many rows are right is being worked out.";
  if (estimate.accuracy === null) {
    const missing = Math.min(estimate.missing_labels, job.waiting);
    if (!missing) return "Too few labelled documents are like these to say how many rows are right.";
    return `How many rows are right can be said after about ${count(missing, "more review")}.`;
  }
  // Rounding outwards keeps a file that may have a mistake from showing 100 to 100.
  const interval = `${Math.floor(100 * estimate.low)} to ${Math.ceil(100 * estimate.high)}`;
  const right = `About ${percent(estimate.accuracy, 0)} of the rows are right (${interval}).`;
  const [fewest, most] = reviews_left.map((reviews) => Math.min(roughly(reviews), job.waiting));
  if (!most) return right;
  const range = fewest === most ? "about" : fewest ? `about ${number(fewest)} to` : "up to";
  return `${right} Being sure of ${percent(job.precision, 3)} takes ${range} ${count(most, "more review")}.`;
}

function firstReviewerWords(llm) {
  if (!llm) return null;
  const sentences = [
    llm.is_asking && `${llm.name} is reviewing first, and what it settles leaves the queue`,
    llm.problem && `${llm.name} has stopped, and is asked again later: ${llm.problem}`,
    llm.verdict,
    llm.usage,
  ];
  return `${sentences.filter(Boolean).join(". ")}.`;
}

const roughly = (value) => Number(value.toPrecision(2));

function nextStep(jobId, step, unlearned, precision) {
  const button = (name, onclick) => h("button.plain", { "data-id": step, onclick }, name);
  switch (step) {
    case "retry":
      return ["Next: ", button("Try again", () => setPrecision(jobId, precision))];
    case "update":
      return [
        "Next: ",
        button("Update the model", (event) => sendChange(event.currentTarget, "POST", "models")),
        ` on ${count(unlearned, "new answer")}.`,
      ];
    case "export":
      return ["Next: ", button("Download the finished file", () => download(jobId))];
    case "learning":
      return "Next: go on reviewing while the model learns.";
    case "review":
      return "Next: review.";
    default:
      return null;
  }
}

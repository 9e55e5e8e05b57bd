// Updating the model, seeing what that changed, and going back.
import { call } from "./api.js";
import { count, fill, h, nameAndCode, number, onChange, refill, refreshNow, table, when } from "./dom.js";
import { reportFailure } from "./failures.js";

const METRICS = { micro_f1: "Micro-F1", macro_f1: "Macro-F1", samples_f1: "Samples-F1" };
const INTRODUCTION =
  "It learns from every answer so far, while the model in use goes on answering. " +
  "Documents that no one has touched are then sorted again. You can always go back.";

export function modelsView(root) {
  const onclick = () => sendChange(updateButton, "POST", "models");
  const updateButton = h("button.primary", { onclick }, "Update the model");
  const title = h("div.row", {}, h("h1", {}, "Teach the model"), updateButton);
  const list = h("div.stack");
  const news = h("p.news");
  fill(root, h("section.card.stack.tight", {}, title, h("p.quiet", {}, INTRODUCTION), news), list);

  const showVersions = onChange(({ models, in_use }) => {
    const cards = models.map((model) => versionCard(model, in_use));
    refill(list, cards);
  });
  return {
    async refresh(status) {
      updateButton.ariaBusy = status.updating ? "true" : null;
      fill(news, newsOf(status));
      showVersions(await call("GET", "models"));
    },
  };
}

function newsOf({ updating, unlearned }) {
  if (updating) return "It is learning now.";
  if (!unlearned) return "There are no new answers to learn from.";
  return `It has not yet learned the answers about ${count(unlearned, "document")}.`;
}

/** Send a request, and show the button as busy until the reply. */
export async function sendChange(button, method, path, body) {
  if (button.ariaBusy) return;
  button.ariaBusy = "true";
  await call(method, path, body).catch((error) => reportFailure(`Not done: ${error.message}.`));
  button.ariaBusy = null;
  refreshNow();
}

const nameOf = (version) => (version ? `version ${version}` : "the original run");

function versionCard(model, inUse) {
  const { version } = model;
  const heading = h("h2", {}, version ? `Version ${version}` : "The original run");
  const title = h("div.row", {}, heading, versionChoice(version, inUse));
  if (!version) return h("article.card", {}, title);

  const fromLLM = model.from_llm ? `, and from ${number(model.from_llm)} that the language model labelled` : "";
  const learnedFrom =
    `Learned from ${count(model.documents, "document")}, ${number(model.confirmed)} of them confirmed in full` +
    `${fromLLM} · ${when(model.created)}`;
  const details = h(
    "details.stack",
    {},
    h("summary", {}, "What changed"),
    scoresSection(model.scores),
    changesSection(model.changes, model.names, model.compared_with),
  );
  const about = [verdicts(model), h("p.quiet", {}, learnedFrom), heldOutNote(model.held_out)];
  return h("article.card.stack.tight", {}, title, about, details);
}

/** Say whether a version is better than the one before it, and than the run. Those of 0.2.0 have no comparisons. */
function verdicts({ against_previous, against_run, compared_with }) {
  if (against_previous === undefined) return null;
  return [verdict(against_previous, nameOf(compared_with)), compared_with > 0 && verdict(against_run, nameOf(0))];
}

function verdict(comparison, other) {
  if (!comparison) {
    const cause = "Too few of the labelled documents are a fair sample.";
    return h("p.verdict", {}, h("b", {}, `Whether it is better than ${other} cannot be said yet. `), cause);
  }
  const words = { better: "Better than", worse: "Worse than", same: "About as good as" };
  const [before, after] = [comparison.before, comparison.after].map((score) => Math.round(100 * score));
  const figures =
    `It scores ${after} out of 100, against ${before}, ` +
    `on ${count(comparison.documents, "document")} whose labels neither was allowed to use.`;
  const caveat = comparison.verdict === "same" && after !== before && " Chance may explain that gap.";
  const judgement = h("b", {}, `${words[comparison.verdict]} ${other}. `);
  return h(`p.verdict.${comparison.verdict}`, {}, judgement, figures, caveat);
}

function versionChoice(version, inUse) {
  if (version === inUse) return h("span.tag.good", {}, "In use");
  const verb = version < inUse ? "Go back to" : "Use";
  const onclick = (event) => sendChange(event.currentTarget, "PUT", "models/current", { version });
  return h("button", { onclick }, `${verb} ${nameOf(version)}`);
}

function heldOutNote(heldOut) {
  if (!heldOut) return null;
  const note =
    `The run holds ${number(heldOut)} of them out for scoring, ` +
    "so their labels are remembered but teach it nothing.";
  return h("p.quiet", {}, note);
}

function scoresSection({ before, after }) {
  const splits = Object.keys(after).filter((split) => split in before);
  if (!splits.length) return null;
  const points = (score) => (100 * score).toFixed(1);
  const rows = splits.map((split) => {
    const cells = Object.keys(METRICS).map((key) => `${points(before[split][key])} → ${points(after[split][key])}`);
    return [split, ...cells];
  });
  const isAfterReview = Object.values(after).some((scores) => "questions" in scores);
  return [
    h("h3", {}, "Scores on held-out documents, from the original run to this version"),
    isAfterReview && h("p.quiet", {}, "They are those after a simulated review."),
    table(["Split", ...Object.values(METRICS)], rows),
  ];
}

function changesSection({ documents, changed, labels, examples }, names, comparedWith) {
  const share = `${number(changed)} of ${count(documents, "document")}`;
  const heading = h("h3", {}, `${share} get other labels than from ${nameOf(comparedWith)}`);
  if (!changed) return heading;
  const items = examples.map((example) => exampleItem(example, names));
  return [
    heading,
    table(["Label", "Before", "After", "Gained", "Lost"], labels.map(labelRow)),
    h("h3", {}, "The surest changes"),
    h("ul.examples", {}, items),
  ];
}

function labelRow(label) {
  return [
    nameAndCode({ name: label.name, code: label.code?.endsWith(label.name) ? null : label.code }),
    number(label.before),
    number(label.after),
    h("span.gained", {}, label.gained > 0 && `+${label.gained}`),
    h("span.lost", {}, label.lost > 0 && `−${label.lost}`),
  ];
}

function exampleItem({ id, text, gained, lost }, names) {
  const excerpt = h("p", { dir: "auto" }, h("span.id", {}, id), " ", text);
  const gainedChips = gained.map((label) => h("span.chip.gained", {}, `+ ${names[label]}`));
  const lostChips = lost.map((label) => h("span.chip.lost", {}, `− ${names[label]}`));
  return h("li", {}, excerpt, h("p.chips", {}, gainedChips, lostChips));
}

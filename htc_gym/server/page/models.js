// Updating the model, seeing what that changed, and going back.
import { call } from "./api.js";
import { count, fill, h, number, onChange, refill, table, toast, when } from "./dom.js";

const METRICS = { micro_f1: "Micro-F1", macro_f1: "Macro-F1", samples_f1: "Samples-F1" };
const INTRODUCTION =
  "It learns from every answer so far, while the model in use goes on answering. " +
  "Documents that no one has touched are then sorted again. You can always go back.";

export function modelsView(root) {
  const onclick = () => sendChange(updateButton, "POST", "models");
  const updateButton = h("button.primary", { onclick }, "Update the model");
  const title = h("div.row", {}, h("h1", {}, "Teach the model"), updateButton);
  const list = h("div.stack");
  fill(root, h("section.card.stack.tight", {}, title, h("p.quiet", {}, INTRODUCTION)), list);

  const showVersions = onChange(({ models, in_use }) => {
    const cards = models.map((model, index) => versionCard(model, in_use, index === 0));
    refill(list, cards);
  });
  return {
    async refresh(status) {
      updateButton.ariaBusy = status.updating ? "true" : null;
      showVersions(await call("GET", "models"));
    },
  };
}

/** Send a request, and show the button as busy until the reply. */
async function sendChange(button, method, path, body) {
  if (button.ariaBusy) return;
  button.ariaBusy = "true";
  await call(method, path, body).catch((error) => toast(`Not done: ${error.message}.`));
  button.ariaBusy = null;
  dispatchEvent(new Event("refresh"));
}

const nameOf = (version) => (version ? `version ${version}` : "the original run");

function versionCard(model, inUse, isNewest) {
  const { version } = model;
  const heading = h("h2", {}, version ? `Version ${version}` : "The original run");
  const title = h("div.row", {}, heading, versionChoice(version, inUse));
  if (!version) return h("article.card", {}, title);

  const learnedFrom =
    `Learned from ${count(model.documents, "document")}, ${number(model.confirmed)} of them confirmed in full · ` +
    when(model.created);
  const details = h(
    "details.stack",
    { open: isNewest },
    h("summary", {}, "What changed"),
    scoresSection(model.scores),
    changesSection(model.changes, model.names, model.compared_with),
  );
  return h("article.card.stack.tight", {}, title, h("p.quiet", {}, learnedFrom), heldOutNote(model.held_out), details);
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
  if (!splits.length) return h("p.quiet", {}, "The run has no held-out documents, so there are no scores to compare.");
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
    label.name,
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

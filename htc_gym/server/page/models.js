// Updating the model, seeing what that changed, and going back.
import { call } from "./api.js";
import { count, fill, h, number, onChange, refill, table, toast, when } from "./dom.js";

const METRICS = { micro_f1: "Micro-F1", macro_f1: "Macro-F1", samples_f1: "Samples-F1" };

export function modelsView(root) {
  const update = h("button.primary", { onclick: () => change(update, "POST", "models") }, "Update the model"),
    list = h("div.stack");
  const words =
    "It learns from every answer so far, while the model in use goes on answering. Documents that no one has touched are then sorted again. You can always go back.";
  fill(
    root,
    h(
      "section.card.stack.tight",
      {},
      h("div.row", {}, h("h1", {}, "Teach the model"), update),
      h("p.quiet", {}, words),
    ),
    list,
  );
  const show = onChange(({ models, in_use }) =>
    refill(
      list,
      models.map((model, at) => versionCard(model, in_use, at === 0)),
    ),
  );
  return {
    async refresh(status) {
      update.ariaBusy = status.updating ? "true" : null;
      show(await call("GET", "models"));
    },
  };
}

async function change(button, ...request) {
  if (button.ariaBusy) return;
  button.ariaBusy = "true";
  await call(...request).catch((error) => toast(`Not done: ${error.message}.`));
  button.ariaBusy = null;
  dispatchEvent(new Event("refresh"));
}

const nameOf = (version) => (version ? `version ${version}` : "the original run");

function versionCard(model, inUse, isNewest) {
  const { version } = model,
    onclick = (event) => change(event.currentTarget, "PUT", "models/current", { version });
  const choice =
    version === inUse
      ? h("span.tag.good", {}, "In use")
      : h("button", { onclick }, `${version < inUse ? "Go back to" : "Use"} ${nameOf(version)}`);
  const title = h("div.row", {}, h("h2", {}, version ? `Version ${version}` : "The original run"), choice);
  if (!version) return h("article.card", {}, title);
  return h(
    "article.card.stack.tight",
    {},
    title,
    h(
      "p.quiet",
      {},
      `Learned from ${count(model.documents, "document")}, ${number(model.confirmed)} of them confirmed in full · ${when(model.created)}`,
    ),
    model.held_out > 0 &&
      h(
        "p.quiet",
        {},
        `The run holds ${number(model.held_out)} of them out for scoring, so their labels are remembered but teach it nothing.`,
      ),
    h(
      "details.stack",
      { open: isNewest },
      h("summary", {}, "What changed"),
      scores(model.scores),
      changes(model.changes, model.names, model.compared_with),
    ),
  );
}

function scores({ before, after }) {
  const rows = Object.keys(after)
    .filter((split) => split in before)
    .map((split) => [
      split,
      ...Object.keys(METRICS).map(
        (key) => `${(100 * before[split][key]).toFixed(1)} → ${(100 * after[split][key]).toFixed(1)}`,
      ),
    ]);
  if (!rows.length) return h("p.quiet", {}, "The run has no held-out documents, so there are no scores to compare.");
  return [
    h("h3", {}, "Scores on held-out documents, from the original run to this version"),
    Object.values(after).some((split) => "questions" in split) &&
      h("p.quiet", {}, "They are those after a simulated review."),
    table(["Split", ...Object.values(METRICS)], rows),
  ];
}

function changes({ documents, changed, labels, examples }, names, comparedWith) {
  const moved = (label) => [
    label.name,
    number(label.before),
    number(label.after),
    h("span.gained", {}, label.gained > 0 && `+${label.gained}`),
    h("span.lost", {}, label.lost > 0 && `−${label.lost}`),
  ];
  const example = ({ id, text, gained, lost }) =>
    h(
      "li",
      {},
      h("p", { dir: "auto" }, h("span.id", {}, id), " ", text),
      h(
        "p.chips",
        {},
        gained.map((label) => h("span.chip.gained", {}, `+ ${names[label]}`)),
        lost.map((label) => h("span.chip.lost", {}, `− ${names[label]}`)),
      ),
    );
  return [
    h(
      "h3",
      {},
      `${number(changed)} of ${count(documents, "document")} get other labels than from ${nameOf(comparedWith)}`,
    ),
    changed > 0 && [
      table(["Label", "Before", "After", "Gained", "Lost"], labels.map(moved)),
      h("h3", {}, "The surest changes"),
      h("ul.examples", {}, examples.map(example)),
    ],
  ];
}

// The words of one turn: the document and the question about it, or why there is none.
import { chips, count, h, number } from "./dom.js";

const REASONS = { empty: "It has no text", unfamiliar: "Unlike anything in training" };
const STATES = { filed: "Filed by the model", reviewed: "Already reviewed" };

export function documentHeading({ id, state, reason }) {
  const remark = STATES[state] ?? REASONS[reason];
  return [h("h2.caption", {}, "Document ", h("span.id", {}, id)), remark && h("span.tag", {}, remark)];
}

export function documentText({ text, pair, is_cut }) {
  return [
    [text, pair].map((part) => part && h("p", { dir: "auto" }, part)),
    text === null && h("p.quiet", {}, "This document is a vector, so there is no text to show."),
    is_cut && h("p.quiet", {}, "The rest of this text is not shown."),
  ];
}

export function endingWords({ sorted, documents, waiting, reviewed }) {
  if (sorted < documents) return ["The model is reading", "Anything that needs you will appear here."];
  if (waiting) return ["The rest is in other hands", `Others have the last ${count(waiting, "document")} open.`];
  return [
    "Nothing is waiting",
    `The model filed ${count(documents - reviewed, "document")}, and people reviewed ${number(reviewed)}.`,
  ];
}

export function questionWording(turn, isAwaitingAgent, status) {
  return turn.question ? askAboutLabel(turn) : askAboutAll(turn, isAwaitingAgent, status);
}

export function pathOf(label) {
  return h(
    "p.path",
    {},
    label.path.map((step) => h("span", {}, step)),
  );
}

function askAboutLabel({ question, document }) {
  const about = [
    question.description && h("p", { dir: "auto" }, question.description),
    question.synonyms.length > 0 && h("p", {}, `Also called: ${question.synonyms.join("; ")}`),
  ];
  return [
    h("h2.caption", {}, `Question ${Object.keys(document.answers).length + 1}: does this label apply?`),
    pathOf(question),
    h(
      "p.label",
      {},
      h("bdi.name", {}, question.name),
      !question.id.endsWith(question.name) && h("span.id", {}, question.id),
    ),
    h("div.about", {}, about),
  ];
}

function askAboutAll(turn, isAwaitingAgent, status) {
  const note = isAwaitingAgent
    ? h(
        "p.about.preparing",
        {},
        "The questions are being prepared. The first time, that takes about as long as training did. Meanwhile you can accept or set labels.",
      )
    : turn.lacks_agent && h("p.about", {}, `This model cannot choose questions: ${status.why_no_questions}`);
  return [
    h(
      "h2.caption",
      {},
      turn.document.is_edited ? "Add or remove more labels, or file it" : "One question for the whole document",
    ),
    h("p.label", {}, turn.names.length ? "Is this right, and complete?" : "Does no label apply?"),
    turn.names.length > 0 && h("p.chips", {}, chips(turn.names)),
    note,
  ];
}

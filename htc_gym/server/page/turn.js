// The words of one turn: the document and the question about it, or why there is none.
import { chips, count, h, number } from "./dom.js";

const REASONS = { empty: "It has no text", unfamiliar: "Unlike anything in training" };
const STATES = { filed: "Filed by the model", reviewed: "Already reviewed" };
const PREPARING =
  "The questions are being prepared. The first time, that takes about as long as training did. " +
  "Meanwhile you can accept or set labels.";

export function documentHeading({ id, state, reason }) {
  const remark = STATES[state] ?? REASONS[reason];
  return [h("h2.caption", {}, "Document ", h("span.id", {}, id)), remark && h("span.tag", {}, remark)];
}

export function documentText({ text, pair, is_cut }) {
  return [
    [text, pair].filter(Boolean).map((part) => h("p", { dir: "auto" }, part)),
    text === null && h("p.quiet", {}, "This document is a vector, so there is no text to show."),
    is_cut && h("p.quiet", {}, "The rest of this text is not shown."),
  ];
}

/** Return the `title` and the `detail` that say why a job has no document for this reviewer. */
export function endingWords({ sorted, documents, waiting, reviewed }) {
  if (sorted < documents) {
    return { title: "The model is reading", detail: "Anything that needs you will appear here." };
  }
  if (waiting) {
    return { title: "The rest is in other hands", detail: `Others have the last ${count(waiting, "document")} open.` };
  }
  const detail = `The model filed ${count(documents - reviewed, "document")}, and people reviewed ${number(reviewed)}.`;
  return { title: "Nothing is waiting", detail };
}

export function questionWording(turn, isAwaitingAgent, status) {
  return turn.question ? askAboutLabel(turn) : askAboutAll(turn, isAwaitingAgent, status);
}

export function pathOf(label) {
  const steps = label.path.map((name) => h("span", {}, name));
  return h("p.path", {}, steps);
}

/** A label's name, and its id too unless that ends with the name. */
export function nameAndId(label) {
  const name = h("bdi.name", {}, label.name);
  if (label.id.endsWith(label.name)) return name;
  return [name, h("span.id", {}, label.id)];
}

function askAboutLabel(turn) {
  const { question } = turn;
  const questionNumber = Object.keys(turn.document.answers).length + 1;
  const about = [
    question.description && h("p", { dir: "auto" }, question.description),
    question.synonyms.length > 0 && h("p", {}, `Also called: ${question.synonyms.join("; ")}`),
  ];
  return [
    h("h2.caption", {}, `Question ${questionNumber}: does this label apply?`),
    pathOf(question),
    h("p.label", {}, nameAndId(question)),
    h("div.about", {}, about),
  ];
}

function askAboutAll(turn, isAwaitingAgent, status) {
  const isEdited = turn.document.is_edited;
  const hasLabels = turn.names.length > 0;
  return [
    h("h2.caption", {}, isEdited ? "Add or remove more labels, or file it" : "One question for the whole document"),
    h("p.label", {}, hasLabels ? "Is this right, and complete?" : "Does no label apply?"),
    hasLabels && h("p.chips", {}, chips(turn.names)),
    whyNoQuestion(turn, isAwaitingAgent, status),
  ];
}

function whyNoQuestion(turn, isAwaitingAgent, status) {
  if (isAwaitingAgent) return h("p.about.preparing", {}, PREPARING);
  if (turn.lacks_agent) return h("p.about", {}, `This model cannot choose questions: ${status.why_no_questions}`);
  return null;
}

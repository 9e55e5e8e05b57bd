// The words of one turn: the document, the question about it and the labels to choose from, or why there is none.
import { chips, count, h, nameAndCode, number, percent } from "./dom.js";

const REASONS = {
  empty: "It has no text",
  unfamiliar: "Unlike anything in training",
  drawn: "Drawn at random, to check the model",
};
const STATES = { filed: "Filed by the model", reviewed: "Already reviewed" };
const FILED_BY_LLM = "Filed by the language model";
const PREPARING =
  "The questions are being prepared. The first time, that takes about as long as training did. " +
  "Meanwhile you can choose, accept or set labels.";

export function documentHeading({ id, state, source, reason }) {
  const isFiledByLLM = source === "llm" && state === "filed";
  const remark = isFiledByLLM ? FILED_BY_LLM : (STATES[source === "person" ? "reviewed" : state] ?? REASONS[reason]);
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
export function endingWords({ sorted, documents, filed, waiting, reviewed, failure }) {
  if (failure) return { title: "The model gave up reading", detail: "The rows that it had not read stay as they are." };
  if (sorted < documents) {
    return { title: "The model is reading", detail: "Anything that needs you will appear here." };
  }
  if (waiting) {
    return { title: "The rest is in other hands", detail: `Others have the last ${count(waiting, "document")} open.` };
  }
  const detail = `The model filed ${count(filed, "document")}, and people reviewed ${number(reviewed)}.`;
  return { title: "Nothing is waiting", detail };
}

export function questionWording(turn, isAwaitingAgent, status) {
  return turn.question ? askAboutLabel(turn) : askAboutAll(turn, isAwaitingAgent, status);
}

export function pathOf(label) {
  const steps = label.path.map((name) => h("span", {}, name));
  return h("p.path", {}, steps);
}

/** What a choice's button shows. A parent of the same name says nothing, so the nearest other one is given. */
export function choiceWords(label) {
  const parent = label.path.findLast((name) => name !== label.name);
  const [name, code] = nameAndCode(label);
  return [
    h("span.title", {}, name, h("span.under", {}, code, parent && h("bdi.parent", {}, parent))),
    h("span.figure", {}, label.probability < 0.01 ? "<1%" : percent(label.probability, 0)),
  ];
}

/** What the language model chose, if it was asked. */
export function suggestionWords(suggestion) {
  if (!suggestion) return null;
  const words = suggestion.length ? "The language model suggests " : "The language model found that no label applies";
  return h("p.suggestion", {}, h("span.quiet", {}, words), chips(suggestion));
}

/** The labels that accepting would file it under. */
export function labelsSoFar({ deepest, stops_short }) {
  return [chips(deepest), stops_short && h("span.tag", {}, "Documents are filed further down")];
}

// The label comes before its path and its description, which may be long enough to scroll.
function askAboutLabel(turn) {
  const { question } = turn;
  const questionNumber = Object.keys(turn.document.answers).length + 1;
  const about = [
    question.description && h("p", { dir: "auto" }, question.description),
    question.synonyms.length > 0 && h("p", {}, `Also called: ${question.synonyms.join("; ")}`),
  ];
  return [
    h("h2.caption", {}, `Question ${questionNumber}: does this label apply?`),
    h("p.label", {}, nameAndCode(question)),
    h("div.context", { tabindex: 0 }, pathOf(question), h("div.about", {}, about)),
  ];
}

function askAboutAll(turn, isAwaitingAgent, status) {
  const hasLabels = turn.deepest.length > 0;
  const labels = hasLabels && h("p.chips", {}, labelsSoFar(turn));
  return [
    h("h2.caption", {}, "One question for the whole document"),
    h("p.label", {}, hasLabels ? "Is this right, and complete?" : "Does no label apply?"),
    h("div.context", { tabindex: 0 }, labels, whyNoQuestion(turn, isAwaitingAgent, status)),
  ];
}

function whyNoQuestion(turn, isAwaitingAgent, status) {
  if (isAwaitingAgent) return h("p.about.working", {}, PREPARING);
  if (turn.lacks_agent) return h("p.about", {}, `This model cannot choose questions: ${status.why_no_questions}`);
  return null;
}

// The review: one document, the labels to choose from, one question, and the keys that answer.
import { call, request, reviewer } from "./api.js";
import { chips, fill, h, onChange, refill, toast } from "./dom.js";
import { download } from "./export.js";
import { commandKey, inputGate } from "./input.js";
import { jobHeader } from "./progress.js";
import { searchLabels } from "./search.js";
import { treeView } from "./tree.js";
import {
  choiceWords,
  documentHeading,
  documentText,
  endingWords,
  labelsSoFar,
  questionWording,
  suggestionWords,
} from "./turn.js";

const TOOLS = { u: "Undo", s: "Skip", "/": "Find a label" };
const TYPED = "Those keys were taken for typing, and did nothing. To search, press / first.";

/** `row` is the document to open first, if the address names one. */
export function reviewView(root, { jobId, row: firstRow }) {
  const header = jobHeader(jobId);
  const gate = inputGate(showReady);
  const tree = treeView((event, label, applies) => gate.allows(event) && edit(label, applies, false));
  const heading = h("div.row");
  const text = h("div.text", { tabindex: 0 });
  const wording = h("div.wording", { "aria-live": "polite" });
  const soFar = h("div.so-far");
  const answers = h("div.answers");
  const tools = h("div.tools");
  const choices = h("section.card.choices", { "aria-label": "Likeliest labels" });
  const lastFiled = h("p.last");
  const ending = h("div.card.ending", { hidden: true });
  const workspace = h(
    "div.workspace",
    { hidden: true },
    h("section.card.document", { "aria-label": "Document" }, heading, text),
    h("section.card.question", { "aria-label": "Question" }, wording, h("div.controls", {}, answers, soFar, tools)),
    choices,
    tree.element,
  );
  let turn; // The server's reply to the last action
  let status;
  let isSending = false;
  let hasLeft = false;
  fill(root, header.element, workspace, ending);
  root.classList.add("review");

  // Acting

  /** Whether a label joins the others, or replaces them. It is as the model has it, until the reviewer says. */
  function takesSeveral() {
    return JSON.parse(sessionStorage[`several/${jobId}`] ?? turn.several);
  }

  /** Return the function of each key that does something at this moment. */
  function commands() {
    const byKey = {};
    if (turn?.can_undo) byKey.u = () => act("undo");
    if (!turn?.document) return byKey;

    const answer = (reply) => act("answer", { label: turn.question.id, reply, several: takesSeveral() });
    const accept = () => act("confirm", { labels: turn.labels });
    byKey.a = accept;
    byKey.s = () => act("skip");
    byKey.m = toggleSeveral;
    byKey["/"] = search;
    byKey[0] = () => act("confirm", { labels: [] });
    for (const [index, label] of turn.choices.entries()) byKey[index + 1] = () => choose(label.id);
    if (turn.question) {
      byKey.y = () => answer(true);
      byKey.n = () => answer(false);
      byKey.d = () => answer(null);
    } else if (!isAwaitingAgent()) {
      // While questions are being prepared, one may arrive at any moment, and must not get a "yes" meant for this.
      byKey.y = accept;
      byKey.n = search;
    }
    return byKey;
  }

  function isAwaitingAgent() {
    return turn.lacks_agent && status.questions !== "none";
  }

  function choose(label) {
    if (takesSeveral()) edit(label, !turn.labels.includes(label), false);
    else act("confirm", { labels: [label] });
  }

  function search() {
    const { row } = turn.document;
    searchLabels({ job: jobId, row }, turn.labels, (label, applies) => {
      // A quick typist has not seen the best match yet, so it is only set, and shown to be filed.
      if (isSending || turn.document?.row !== row) toast("The document changed meanwhile, so nothing was set.");
      else edit(label.id, applies, true);
    });
  }

  function edit(label, applies, isNews) {
    act("edit", { label, applies, several: takesSeveral() }, isNews);
  }

  function toggleSeveral() {
    sessionStorage[`several/${jobId}`] = !takesSeveral();
    showControls();
  }

  /** Send an action. No input counts until the reply has been seen, unless that is no news. */
  async function act(action, details = {}, isNews = true) {
    if (isSending) return;
    isSending = true;
    gate.close();
    workspace.ariaBusy = "true";
    const body = { reviewer, ...details };
    if (action !== "next" && action !== "undo") {
      body.row = turn.document.row;
      body.revision = turn.document.revision;
    }
    const hadDocument = Boolean(turn?.document);
    try {
      const reply = await call("POST", `jobs/${jobId}/${action}`, body);
      if (action === "skip" && reply.document?.row === body.row) toast("No other document is free.");
      else if (action !== "next") toast(null);
      showTurn(reply, action);
    } catch (error) {
      const isConflict = error.status === 409;
      if (action === "next" && !isConflict) throw error; // The polling reports it.
      if (error.status) toast(`Not done: ${error.message}.`);
      else toast("The server did not reply, so that may not have been saved.");
      if (isConflict && action !== "undo") await reopen();
      isNews = true;
    } finally {
      isSending = false;
      gate.open(isNews && (hadDocument || Boolean(turn?.document)));
    }
  }

  function reopen() {
    return call("POST", `jobs/${jobId}/next`, { reviewer }).then(showTurn, ignore);
  }

  function releaseDocument() {
    request("POST", `jobs/${jobId}/leave`, { reviewer }, { keepalive: true }).catch(ignore);
  }

  /** The lease may have passed to someone else while this machine slept. */
  async function renewLease() {
    const heldTurn = turn;
    try {
      await call("POST", `jobs/${jobId}/hold`, { reviewer, row: heldTurn.document.row });
    } catch (error) {
      if (error.status !== 409) throw error;
      if (turn !== heldTurn || isSending) return;
      toast("Someone else took over that document while you were away.");
      await act("next");
    }
  }

  function onKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "Enter" && event.repeat) event.preventDefault(); // It would click the same button on and on.
    if (event.target.matches?.("input, textarea, select") || document.querySelector("dialog[open]")) {
      if (event.key.length === 1 && !event.target.closest?.("dialog.search")) gate.stray(event);
      return;
    }
    const key = commandKey(event);
    const command = commands()[key];
    const wasTyping = gate.isTyping(event) && !event.repeat;
    if (command) {
      event.preventDefault();
      if (gate.allows(event)) command();
      else if (wasTyping) toast(TYPED);
    } else if (event.key.length === 1 && (event.key !== " " || wasTyping)) {
      gate.stray(event);
    }
  }

  // Drawing

  function commandButton(key, content, classes = "", attributes = {}) {
    const own = {
      "data-id": key,
      "aria-keyshortcuts": key,
      disabled: !commands()[key],
      onclick: (event) => gate.allows(event) && commands()[key]?.(),
    };
    const shortcut = h("kbd", { "aria-hidden": "true" }, key.toUpperCase());
    const words = typeof content === "string" ? h("span", {}, content) : content;
    return h(`button${classes}`, { ...own, ...attributes }, words, shortcut);
  }

  function answerButtons() {
    if (turn.question) {
      const yes = takesSeveral() || turn.question.children ? "Yes" : "Yes, file it";
      return [commandButton("y", yes, ".yes"), commandButton("n", "No", ".no"), commandButton("d", "Don't know")];
    }
    if (isAwaitingAgent()) return [commandButton("a", "Accept", ".yes"), commandButton("/", "Set labels")];
    return [commandButton("y", "Yes, file it", ".yes"), commandButton("n", "No, set labels", ".no")];
  }

  function choiceButtons() {
    const several = takesSeveral();
    const caption = several ? "Set each that applies, and then accept" : "Choose the label to file it under";
    const buttons = turn.choices.map((label, index) => {
      const isSet = turn.labels.includes(label.id);
      const attributes = { title: label.description, "aria-pressed": several && String(isSet) };
      return commandButton(String(index + 1), choiceWords(label), ".choice", attributes);
    });
    return [
      h(
        "div.row",
        {},
        h("h2.caption", {}, caption),
        commandButton("m", "Several labels", ".plain", { "aria-pressed": String(several) }),
      ),
      suggestionWords(turn.suggestion),
      buttons,
      commandButton("0", h("span.title", {}, "No label applies"), ".choice.none"),
    ];
  }

  function showControls() {
    refill(answers, answerButtons());
    // What Accept would file stands beside it, since the tree may be off the screen.
    const accepting = [h("span.chips", {}, labelsSoFar(turn)), commandButton("a", "Accept", ".plain")];
    refill(soFar, turn.question && [h("span.quiet", {}, "So far"), accepting]);
    refill(choices, choiceButtons());
    const toolButtons = Object.entries(TOOLS).map(([key, name]) => commandButton(key, name, ".plain"));
    refill(tools, toolButtons);
  }

  function showTurn(reply, action) {
    if (hasLeft) {
      releaseDocument();
      return;
    }
    const isNewDocument = reply.document?.row !== turn?.document?.row;
    const hadFocus = root.contains(document.activeElement);
    turn = reply;
    header.show(turn.job);
    if (turn.finished) {
      fill(lastFiled, h("span.quiet", {}, "The last one was filed under "), chips(turn.finished.deepest));
    } else if (action === "undo" || action === "skip") {
      fill(lastFiled);
    }

    workspace.hidden = !turn.document;
    ending.hidden = Boolean(turn.document);
    workspace.dataset.shown = turn.document ? `${turn.document.row}/${turn.document.revision}` : "";
    const address = turn.document ? `#/jobs/${jobId}/rows/${turn.document.row}` : `#/jobs/${jobId}`;
    if (location.hash !== address) history.replaceState(null, "", address);
    if (turn.document) {
      showDocument(isNewDocument);
    } else {
      showEnding(endingWords(turn.job), turn.job.sorted === turn.job.documents, turn.can_undo);
      ending.append(lastFiled);
    }
    if (hadFocus && document.activeElement === document.body) root.parentElement.focus({ preventScroll: true });
  }

  function showReady() {
    workspace.ariaBusy = null;
    workspace.dataset.turn = workspace.dataset.shown ?? "";
  }

  function showDocument(isNewDocument) {
    if (isNewDocument) fillWithoutShrinking(text, documentText(turn.document));
    fill(heading, documentHeading(turn.document));
    fillWithoutShrinking(wording, questionWording(turn, isAwaitingAgent(), status));
    showControls();
    tree.show(turn.tree, turn.question?.id, isNewDocument);
    tree.element.append(lastFiled);
    const isCovered = text.getBoundingClientRect().bottom > wording.parentElement.getBoundingClientRect().top;
    if (isNewDocument && (isCovered || heading.getBoundingClientRect().top < 0)) heading.parentElement.scrollIntoView();
  }

  const showEnding = onChange(({ title, detail }, isTriaged, canUndo) => {
    const buttons = [
      isTriaged && h("button.primary", { "data-id": "sheet", onclick: () => download(jobId) }, "Take the sheet back"),
      canUndo && commandButton("u", "Undo"),
    ];
    refill(ending, h("h2", {}, title), h("p.quiet", {}, detail), h("div.tools", {}, buttons));
  });

  // Polling

  async function refresh(newStatus) {
    const questionsChanged = newStatus.questions !== status?.questions;
    const isSearching = Boolean(document.querySelector("dialog.search"));
    status = newStatus;
    if (!turn && firstRow) {
      await act("next", { row: Number(firstRow) });
    } else if (!turn?.document) {
      await act("next");
    } else if (turn.lacks_agent && !isSearching && (questionsChanged || status.questions === "ready")) {
      await act("next", { row: turn.document.row });
    } else if (!isSending) {
      await refreshOpenTurn();
    }
    const isEstimating = await header.refreshProgress(status);
    if (!turn || (turn.job.sorted < turn.job.documents && !turn.job.failure)) return true;
    return turn.document ? isAwaitingAgent() : isEstimating;
  }

  async function refreshOpenTurn() {
    const turnBefore = turn;
    await renewLease();
    const job = await call("GET", `jobs/${jobId}`);
    if (turn === turnBefore) {
      turn.job = job;
      header.show(job);
    }
  }

  function leave() {
    hasLeft = true;
    removeEventListener("keydown", onKey);
    releaseDocument();
  }

  addEventListener("keydown", onKey);
  return { refresh, leave };
}

function fillWithoutShrinking(element, content) {
  fill(element, content);
  element.scrollTop = 0;
  element.style.setProperty("--tallest", `${element.offsetHeight}px`);
}

function ignore() {}

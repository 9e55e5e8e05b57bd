// The review: one document, one question, and the keys that answer it.
import { call, request, reviewer } from "./api.js";
import { chips, fill, h, onChange, refill, toast } from "./dom.js";
import { download, jobHeader } from "./progress.js";
import { searchLabels } from "./search.js";
import { treeView } from "./tree.js";
import { documentHeading, documentText, endingWords, questionWording } from "./turn.js";

const TOOLS = { u: "Undo", s: "Skip", "/": "Find a label", a: "Accept all" };

/** `firstRow` is the document to open first, if the address names one. */
export function reviewView(root, jobId, firstRow) {
  const header = jobHeader(jobId);
  const tree = treeView(edit);
  const heading = h("div.row");
  const text = h("div.text", { tabindex: 0 });
  const wording = h("div.wording", { "aria-live": "polite" });
  const answers = h("div.answers");
  const tools = h("div.tools");
  const lastFiled = h("p.last");
  const ending = h("div.card.ending", { hidden: true });
  const cards = [
    h("section.card.document", { "aria-label": "Document" }, heading, text),
    h("section.card.question", { "aria-label": "Question" }, wording, h("div.controls", {}, answers, tools)),
  ];
  const workspace = h("div.workspace", { hidden: true }, h("div.stack", {}, cards), tree.element);
  let turn; // The server's reply to the last action
  let status;
  let isSending = false;
  let hasLeft = false;
  fill(root, header.element, workspace, ending);
  root.classList.add("review");
  if (firstRow) history.replaceState(null, "", `#/jobs/${jobId}`);

  // Acting

  /** Return the function of each key that does something at this moment. */
  function commands() {
    const byKey = {};
    if (turn?.can_undo) byKey.u = () => act("undo");
    if (!turn?.document) return byKey;

    const answer = (reply) => act("answer", { label: turn.question.id, reply });
    const accept = () => act("confirm", { labels: turn.labels });
    const search = () => searchLabels(turn.labels, edit);
    byKey.a = accept;
    byKey.s = () => act("skip");
    byKey["/"] = search;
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

  function edit(label, applies) {
    act("edit", { label, applies });
  }

  /** Send an action. Keys pressed before the reply are dropped, since they answer a question that no one has seen. */
  async function act(action, details = {}) {
    if (isSending) return;
    isSending = true;
    const body = { reviewer, ...details };
    if (action !== "next" && action !== "undo") {
      body.row = turn.document.row;
      body.revision = turn.document.revision;
    }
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
    } finally {
      isSending = false;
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
    const isTyping = event.target.matches?.("input, textarea") || document.querySelector("dialog[open]");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    const command = commands()[commandKey(event)];
    if (!command) return;
    event.preventDefault();
    if (!event.repeat && !isSending) command();
  }

  // Drawing

  function commandButton(key, name, classes = "") {
    const attributes = {
      "data-id": key,
      "aria-keyshortcuts": key,
      disabled: !commands()[key],
      onclick: () => commands()[key]?.(),
    };
    const shortcut = h("kbd", { "aria-hidden": "true" }, key.toUpperCase());
    return h(`button${classes}`, attributes, h("span", {}, name), shortcut);
  }

  function answerButtons() {
    if (turn.question) {
      return [commandButton("y", "Yes", ".yes"), commandButton("n", "No", ".no"), commandButton("d", "Don't know")];
    }
    if (isAwaitingAgent()) return [commandButton("a", "Accept", ".yes"), commandButton("/", "Set labels")];
    return [commandButton("y", "Yes, file it", ".yes"), commandButton("n", "No, set labels", ".no")];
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
      fill(lastFiled, h("span.quiet", {}, "The last one was filed under "), chips(turn.finished.names));
    } else if (action === "undo" || action === "skip") {
      fill(lastFiled);
    }

    workspace.hidden = !turn.document;
    ending.hidden = Boolean(turn.document);
    if (turn.document) {
      workspace.dataset.turn = `${turn.document.row}/${turn.document.revision}`;
      showDocument(isNewDocument);
    } else {
      workspace.dataset.turn = "";
      const isTriaged = turn.job.sorted === turn.job.documents;
      showEnding(endingWords(turn.job), isTriaged, turn.job.reviewed > 0, turn.can_undo);
      ending.append(lastFiled);
    }
    if (hadFocus && document.activeElement === document.body) root.parentElement.focus({ preventScroll: true });
  }

  function showDocument(isNewDocument) {
    if (isNewDocument) {
      document.querySelector("dialog.search")?.close();
      fillWithoutShrinking(text, documentText(turn.document));
    }
    fill(heading, documentHeading(turn.document));
    fillWithoutShrinking(wording, questionWording(turn, isAwaitingAgent(), status));
    refill(answers, answerButtons());
    const toolButtons = Object.entries(TOOLS).map(([key, name]) => commandButton(key, name, ".plain"));
    refill(tools, toolButtons);
    tree.show(turn.tree, turn.question?.id, isNewDocument);
    tree.element.append(lastFiled);
    if (isNewDocument && heading.getBoundingClientRect().top < 0) scrollTo(0, 0);
  }

  const showEnding = onChange(({ title, detail }, isTriaged, hasAnswers, canUndo) => {
    const buttons = [];
    if (isTriaged) {
      buttons.push(h("button.primary", { "data-id": "sheet", onclick: () => download(jobId) }, "Take the sheet back"));
      if (hasAnswers) buttons.push(h("a.button", { "data-id": "model", href: "#/model" }, "Update the model"));
    }
    if (canUndo) buttons.push(commandButton("u", "Undo"));
    refill(ending, h("h2", {}, title), h("p.quiet", {}, detail), h("div.tools", {}, buttons));
  });

  // Polling

  async function refresh(newStatus) {
    const questionsChanged = newStatus.questions !== status?.questions;
    status = newStatus;
    if (!turn && firstRow) {
      await act("next", { row: Number(firstRow) });
    } else if (!turn?.document) {
      await act("next");
    } else if (turn.lacks_agent && (questionsChanged || status.questions === "ready")) {
      await act("next", { row: turn.document.row });
    } else if (!isSending) {
      await refreshOpenTurn();
    }
    if (!turn || turn.job.sorted < turn.job.documents) return true;
    return Boolean(turn.document) && isAwaitingAgent();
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

/** Return the key of `commands` that a key press stands for. */
function commandKey(event) {
  if (event.key === "?") return "d";
  // On a layout with no Latin letters, the key's place counts.
  const isNonAsciiLetter = /^[^ -~]$/.test(event.key);
  const key = isNonAsciiLetter ? event.code.replace("Key", "") : event.key;
  return key.toLowerCase();
}

function fillWithoutShrinking(element, content) {
  fill(element, content);
  element.scrollTop = 0;
  element.style.setProperty("--tallest", `${element.offsetHeight}px`);
}

function ignore() {}

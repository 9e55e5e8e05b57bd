// The review: one document, one question, and the keys that answer it.
import { call, request, reviewer } from "./api.js";
import { chips, fill, h, onChange, refill, toast } from "./dom.js";
import { download, jobHeader } from "./progress.js";
import { searchLabels } from "./search.js";
import { treeView } from "./tree.js";
import { documentHeading, documentText, endingWords, questionWording } from "./turn.js";

const TOOLS = { u: "Undo", s: "Skip", "/": "Find a label", a: "Accept all" };

export function reviewView(root, job, row) {
  const [header, showJob] = jobHeader(job);
  const [tree, showTree] = treeView((label, applies) => act("edit", { label, applies }));
  const heading = h("div.row"),
    text = h("div.text", { tabindex: 0 }),
    wording = h("div.wording", { "aria-live": "polite" });
  const buttons = h("div.answers"),
    tools = h("div.tools"),
    last = h("p.last"),
    ending = h("div.card.ending", { hidden: true });
  const cards = [
    h("section.card.document", { "aria-label": "Document" }, heading, text),
    h("section.card.question", { "aria-label": "Question" }, wording, h("div.controls", {}, buttons, tools)),
  ];
  const desk = h("div.desk", { hidden: true }, h("div.stack", {}, cards), tree);
  let turn,
    status,
    isSending = false,
    hasLeft = false;
  fill(root, header, desk, ending).classList.add("review");
  if (row) history.replaceState(null, "", `#/jobs/${job}`);

  /** What each key does now. */
  function commands() {
    const undo = turn?.can_undo && (() => act("undo"));
    if (!turn?.document) return { u: undo };
    const answer = (reply) => () => act("answer", { label: turn.question.id, reply });
    const accept = () => act("confirm", { labels: turn.labels });
    const search = () => searchLabels(turn.labels, (label, applies) => act("edit", { label, applies }));
    const always = { a: accept, u: undo, s: () => act("skip"), "/": search };
    if (turn.question) return { ...always, y: answer(true), n: answer(false), d: answer(null) };
    // A question may arrive at any moment while they are being prepared, and must not get a "yes" meant for this.
    return isAwaitingAgent() ? always : { ...always, y: accept, n: search };
  }

  const isAwaitingAgent = () => turn.lacks_agent && status.questions !== "none";

  function button(key, name, kind = "") {
    const attributes = {
      "data-id": key,
      "aria-keyshortcuts": key,
      disabled: !commands()[key],
      onclick: () => commands()[key]?.(),
    };
    return h(`button${kind}`, attributes, h("span", {}, name), h("kbd", { "aria-hidden": "true" }, key.toUpperCase()));
  }

  /** Keys that are pressed before the reply are dropped, since they answer a question that no one has seen. */
  async function act(action, details = {}) {
    if (isSending) return;
    isSending = true;
    const shown = ["next", "undo"].includes(action) ? {} : { row: turn.document.row, revision: turn.document.revision };
    try {
      const reply = await call("POST", `jobs/${job}/${action}`, { reviewer, ...shown, ...details });
      if (action !== "next")
        toast(action === "skip" && reply.document?.row === shown.row && "No other document is free.");
      show(reply, action);
    } catch (error) {
      if (action === "next" && error.status !== 409) throw error;
      toast(
        error.status ? `Not done: ${error.message}.` : "The server did not reply, so that may not have been saved.",
      );
      if (error.status === 409 && action !== "undo") await reopen();
    } finally {
      isSending = false;
    }
  }

  const reopen = () => call("POST", `jobs/${job}/next`, { reviewer }).then(show, () => {});

  function show(reply, action) {
    if (hasLeft) return release();
    const isAnother = reply.document?.row !== turn?.document?.row,
      hadFocus = root.contains(document.activeElement);
    turn = reply;
    showJob(turn.job);
    if (turn.finished) fill(last, h("span.quiet", {}, "The last one was filed under "), chips(turn.finished.names));
    else if (action === "undo" || action === "skip") fill(last);
    desk.hidden = !turn.document;
    ending.hidden = Boolean(turn.document);
    desk.dataset.turn = turn.document ? `${turn.document.row}/${turn.document.revision}` : "";
    if (turn.document) showDocument(isAnother);
    else {
      showEnding(endingWords(turn.job), turn.job.sorted === turn.job.documents, turn.job.reviewed > 0, turn.can_undo);
      ending.append(last);
    }
    if (hadFocus && document.activeElement === document.body) root.parentElement.focus({ preventScroll: true });
  }

  function showDocument(isAnother) {
    if (isAnother) document.querySelector("dialog.search")?.close();
    if (isAnother) showGrowing(text, documentText(turn.document));
    fill(heading, documentHeading(turn.document));
    showGrowing(wording, questionWording(turn, isAwaitingAgent(), status));
    if (turn.question) refill(buttons, button("y", "Yes", ".yes"), button("n", "No", ".no"), button("d", "Don't know"));
    else if (isAwaitingAgent()) refill(buttons, button("a", "Accept", ".yes"), button("/", "Set labels"));
    else refill(buttons, button("y", "Yes, file it", ".yes"), button("n", "No, set labels", ".no"));
    refill(
      tools,
      Object.entries(TOOLS).map(([key, name]) => button(key, name, ".plain")),
    );
    showTree(turn.tree, turn.question?.id, isAnother);
    tree.append(last);
    if (isAnother && heading.getBoundingClientRect().top < 0) scrollTo(0, 0);
  }

  function showGrowing(element, content) {
    fill(element, content).scrollTop = 0;
    element.style.setProperty("--tallest", `${element.offsetHeight}px`);
  }

  const showEnding = onChange(([title, words], isSorted, hasAnswers, canUndo) => {
    const next = isSorted && [
      h("button.primary", { "data-id": "sheet", onclick: () => download(job) }, "Take the sheet back"),
      hasAnswers && h("a.button", { "data-id": "model", href: "#/model" }, "Update the model"),
    ];
    refill(
      ending,
      h("h2", {}, title),
      h("p.quiet", {}, words),
      h("div.tools", {}, next, canUndo && button("u", "Undo")),
    );
  });

  function onKey(event) {
    const isTyping = event.target.matches?.("input, textarea") || document.querySelector("dialog[open]");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    // On a layout with no Latin letters, the key's place counts.
    const typed = /^[^ -~]$/.test(event.key) ? event.code.replace("Key", "") : event.key;
    const command = commands()[typed === "?" ? "d" : typed.toLowerCase()];
    if (!command) return;
    event.preventDefault();
    if (!event.repeat && !isSending) command();
  }

  const release = () => request("POST", `jobs/${job}/leave`, { reviewer }, { keepalive: true }).catch(() => {});

  /** Renew the lease. It may have passed to someone else while this machine slept. */
  async function hold() {
    const held = turn;
    try {
      await call("POST", `jobs/${job}/hold`, { reviewer, row: held.document.row });
    } catch (error) {
      if (error.status !== 409) throw error;
      if (turn !== held || isSending) return;
      toast("Someone else took over that document while you were away.");
      await act("next");
    }
  }

  addEventListener("keydown", onKey);
  return {
    async refresh(current) {
      const hasChanged = current.questions !== status?.questions;
      status = current;
      if (!turn?.document) await act("next", turn || !row ? {} : { row: +row });
      else if (turn.lacks_agent && (hasChanged || status.questions === "ready"))
        await act("next", { row: turn.document.row });
      else if (!isSending) {
        const before = turn;
        await hold();
        const progress = await call("GET", `jobs/${job}`);
        if (turn === before) showJob((turn.job = progress));
      }
      return !turn || turn.job.sorted < turn.job.documents || (turn.document && isAwaitingAgent());
    },
    leave() {
      hasLeft = true;
      removeEventListener("keydown", onKey);
      release();
    },
  };
}

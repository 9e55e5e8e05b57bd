// Bringing files: choosing them, and seeing and changing how each is read before it is taken.
import { call } from "./api.js";
import { count, fill, h, number, refill, refreshNow } from "./dom.js";
import { plainWords, READING_OPTIONS, reportFailure, ROLES } from "./failures.js";
import { precisionIn, precisionInput } from "./precision.js";

const INTRODUCTION =
  "Drop CSV, Excel, Parquet, JSON or text files here. The model files what it is sure of, and asks you about the rest.";
const PARAMETERS = { text: "text_column", pair: "pair_column", id: "id_column", labels: "label_column" };
const HINTS = { header_row: "a line's number, or 0", delimiter: "such as ; or tab", encoding: "such as cp1252" };

// These outlast the view, so that a look at another one loses nothing.
const previews = new Set();
const list = h("div.stack");
const takeAll = h("button.primary", { onclick: takeEvery, hidden: true }, "Take them all");
let status;

/** Return the `element`, and `show(status)`, which gives it the server's limit and default precision. */
export function uploadArea() {
  const picker = h("input", { type: "file", multiple: true, hidden: true, onchange });
  const listeners = {
    ondragover: (event) => highlight(event, true),
    ondragleave: (event) => highlight(event, false),
    ondrop: (event) => {
      highlight(event, false);
      addFiles(event.dataTransfer.files);
    },
  };
  const drop = h(
    "section.card.drop",
    listeners,
    h("h1", {}, "Bring files of documents"),
    h("p.quiet", {}, INTRODUCTION),
    picker,
    h("div.tools", {}, h("button.primary", { onclick: () => picker.click() }, "Choose files"), takeAll),
  );

  function onchange() {
    addFiles(picker.files);
    picker.value = "";
  }

  function highlight(event, isOver) {
    event.preventDefault();
    drop.classList.toggle("over", isOver);
  }

  function show(latest) {
    status = latest;
  }
  return { element: h("div.stack", {}, drop, list), show };
}

async function addFiles(fileList) {
  const files = [...fileList];
  try {
    status ??= await call("GET", "status");
  } catch (error) {
    reportFailure(`No file was taken: ${error.message}`);
    return;
  }
  for (const file of files) {
    const preview = previewCard(file);
    previews.add(preview);
    list.append(preview.element);
  }
  takeAll.hidden = previews.size < 2;
}

function remove(preview) {
  previews.delete(preview);
  preview.element.remove();
  takeAll.hidden = previews.size < 2;
}

async function takeEvery() {
  if (takeAll.ariaBusy) return;
  takeAll.ariaBusy = "true";
  for (const preview of [...previews]) await preview.take();
  takeAll.ariaBusy = null;
}

/** Return the `element`, and `take()`, which makes a job of the file if it can be read, and gives that. */
function previewCard(file) {
  const summary = h("div.stack.tight", { "aria-live": "polite" }, h("p.quiet.working", {}, "Reading"));
  const rows = h("div.scrolls");
  const precision = precisionInput(status.precision);
  const fields = new Map(Object.keys(READING_OPTIONS).map((name) => [name, optionInput(name)]));
  const labelled = [...fields].map(([name, input]) => h("label", {}, READING_OPTIONS[name], input));
  const options = h("details", {}, h("summary", {}, "Header, sheet and encoding"), h("div.fields", {}, labelled));
  const takeButton = h("button.primary", { disabled: true }, "Take this file");
  const element = h(
    "form.card.stack.tight.preview",
    { onsubmit, "aria-label": file.name },
    h("h2", {}, file.name),
    summary,
    rows,
    options,
    h(
      "div.row",
      {},
      h("label.inline", {}, "Precision to promise, in %", precision),
      h("div.tools", {}, takeButton, h("button", { type: "button", onclick: () => remove(card) }, "Leave it out")),
    ),
  );
  const card = { element, take };
  let columnOptions = []; // Each a parameter and its value
  let latestLoad;

  function optionInput(name) {
    // Enter here asks to see the change. It must not take a file that has not been seen that way.
    function onkeydown(event) {
      if (event.key !== "Enter") return;
      event.preventDefault();
      event.target.blur();
    }
    function onchange() {
      columnOptions = []; // The columns may be others now.
      load();
    }
    return h("input", { placeholder: HINTS[name] ?? "detected", spellcheck: "false", onchange, onkeydown });
  }

  function query() {
    const typed = [...fields].map(([name, input]) => [name, input.value]).filter(([, value]) => value);
    return new URLSearchParams([["name", file.name], ...typed, ...columnOptions]);
  }

  async function fetchPreview() {
    if (file.size > status.upload_bytes) {
      const limit = number(status.upload_bytes);
      throw new Error(`${file.name} is larger than ${limit} bytes, which is the limit. Split or compress it`);
    }
    return call("POST", `previews?${query()}`, file);
  }

  function load() {
    takeButton.disabled = true;
    const thisLoad = fetchPreview()
      .catch((error) => ({ problem: error.message, columns: [], notes: [], readings: [] }))
      .then((preview) => thisLoad === latestLoad && show(preview));
    latestLoad = thisLoad;
  }

  function show({ documents, labelled, columns, notes, problem, readings }) {
    takeButton.disabled = Boolean(problem);
    const own = labelled > 0 && ` ${count(labelled, "row")} labelled already will count as reviewed.`;
    fill(
      summary,
      problem ? h("p.notice.bad", {}, plainWords(problem)) : h("p", {}, `${count(documents, "document")}.`, own),
      readings.length > 0 && h("div.tools", {}, readings.map(readingButton)),
      notes.map((note) => h("p.quiet", {}, plainWords(note).replace(`${file.name}: `, ""))),
    );
    refill(rows, columns.length > 0 && columnTable(columns, setRole));
    if (problem && !columns.length) options.open = true;
    if (problem && !element.isConnected) reportFailure(`${file.name} cannot be read: ${problem}`);
  }

  function readingButton({ words, options: chosen }) {
    function onclick() {
      columnOptions = chosen.filter(([name]) => !fields.has(name));
      for (const [name, value] of chosen) {
        if (fields.has(name)) fields.get(name).value = value;
      }
      load();
    }
    return h("button", { type: "button", onclick }, words);
  }

  /** Give a column a role. The others keep those that they show, but only the text and the labels may be several. */
  function setRole(columns, changed, role) {
    const isSingle = role === "id" || role === "pair";
    const hadLabels = changed.role === "labels" || columnOptions.some(([name]) => name === PARAMETERS.labels);
    columnOptions = [];
    for (const column of columns) {
      const kept = isSingle && column.role === role ? null : column.role;
      const newRole = column === changed ? role : kept;
      if (newRole) columnOptions.push([PARAMETERS[newRole], column.key]);
    }
    const hasLabels = columnOptions.some(([name]) => name === PARAMETERS.labels);
    if (hadLabels && !hasLabels) columnOptions.push([PARAMETERS.labels, "none"]);
    load();
  }

  async function take() {
    await latestLoad;
    if (takeButton.disabled || takeButton.ariaBusy || !element.reportValidity()) return null;
    takeButton.ariaBusy = "true";
    try {
      const job = await call("POST", `jobs?${query()}&precision=${precisionIn(precision)}`, file);
      remove(card);
      refreshNow();
      return job;
    } catch (error) {
      reportFailure(`${file.name} was not taken: ${error.message}`);
      return null;
    } finally {
      takeButton.ariaBusy = null;
    }
  }

  async function onsubmit(event) {
    event.preventDefault();
    const job = await take();
    if (job && list.isConnected && !previews.size) location.hash = `#/jobs/${job.id}`;
  }

  load();
  return card;
}

function columnTable(columns, setRole) {
  const headings = columns.map((column, position) => {
    const roles = Object.entries({ "": "Not read", ...ROLES });
    const choices = roles.map(([value, name]) => h("option", { value, selected: value === (column.role ?? "") }, name));
    const attributes = {
      "aria-label": `What ${column.title} holds`,
      "data-id": `column ${position}`,
      onchange: (event) => setRole(columns, column, event.target.value),
    };
    return h("th", { scope: "col" }, h("select", attributes, choices), h("p", { dir: "auto" }, column.title));
  });
  const rows = columns[0].cells.map((_, row) => {
    const cells = columns.map(({ role, cells }) => h(role ? "td" : "td.quiet", { dir: "auto" }, cells[row]));
    return h("tr", {}, cells);
  });
  return h("table", {}, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, rows));
}

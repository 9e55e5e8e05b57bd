// The first view: bringing a file, and the list of those brought.
import { call } from "./api.js";
import { count, fill, h, number, rounded, toast, when } from "./dom.js";
import { askForPrecision, jobHeader } from "./progress.js";

const READING_OPTIONS = {
  text_column: "Text column",
  pair_column: "Second text of a pair",
  id_column: "Id column",
  header_row: "Header row, or 0 for none",
  sheet: "Sheet",
  delimiter: "Delimiter",
  encoding: "Encoding",
  format: "Format",
};
const INTRODUCTION =
  "Drop a CSV, Excel, Parquet, JSON or text file here. The model files what it is sure of, and asks you about the rest.";

export function filesView(root) {
  const form = uploadForm();
  const list = h("div.stack");
  const cards = new Map();
  fill(root, form.element, list);

  function showJobs(jobs) {
    for (const [id, card] of cards) {
      const isDeleted = !jobs.some((job) => job.id === id);
      if (isDeleted) card.element.remove();
    }
    for (const job of jobs.toReversed()) {
      if (!cards.has(job.id)) {
        const card = jobCard(job);
        cards.set(job.id, card);
        list.prepend(card.element);
      }
      cards.get(job.id).show(job);
    }
  }

  return {
    async refresh(status) {
      form.show(status);
      const { jobs } = await call("GET", "jobs");
      showJobs(jobs);
      return jobs.some((job) => job.sorted < job.documents);
    },
  };
}

/** Return the `element`, and `show(status)`, which gives it the server's limit and default precision. */
function uploadForm() {
  const picker = h("input", { type: "file", hidden: true, onchange: () => upload(picker.files[0]) });
  const button = h("button.primary", { type: "button", onclick: () => picker.click() }, "Choose a file");
  const precision = h("input", { type: "number", min: 1, max: 99.9, step: "any" });
  const problem = h("div", { role: "alert" });
  const fields = h(
    "div.fields",
    {},
    h("label", {}, "Precision to promise, in %", precision),
    Object.entries(READING_OPTIONS).map(readingField),
  );
  const options = h("details", {}, h("summary", {}, "Precision and reading options"), fields);
  const listeners = {
    onsubmit: (event) => event.preventDefault(),
    ondragover: (event) => highlight(event, true),
    ondragleave: (event) => highlight(event, false),
    ondrop: (event) => {
      highlight(event, false);
      upload(event.dataTransfer.files[0]);
    },
  };
  const form = h(
    "form.card.drop",
    listeners,
    h("h1", {}, "Bring a file of documents"),
    h("p.quiet", {}, INTRODUCTION),
    picker,
    button,
    problem,
    options,
  );
  let maxBytes = Infinity;

  function highlight(event, isOver) {
    event.preventDefault();
    form.classList.toggle("over", isOver);
  }

  function queryFor(file) {
    const query = new URLSearchParams({ name: file.name });
    for (const [name, value] of new FormData(form)) {
      if (value) query.append(name, value);
    }
    if (precision.value) query.set("precision", rounded(precision.value / 100, 6));
    return query;
  }

  async function upload(file) {
    if (!file || button.ariaBusy) return;
    fill(problem);
    button.ariaBusy = "true";
    try {
      if (file.size > maxBytes) {
        const limit = number(maxBytes);
        throw new Error(`${file.name} is larger than ${limit} bytes, which is the limit. Split or compress it`);
      }
      const job = await call("POST", `jobs?${queryFor(file)}`, file);
      location.hash = `#/jobs/${job.id}`;
      toast(job.notes.join("\n"));
    } catch (error) {
      fill(problem, h("p.notice.bad", {}, error.message));
      const namesAnOption = /--\w|precision/.test(error.message);
      if (namesAnOption) options.open = true;
    }
    button.ariaBusy = null;
    picker.value = "";
  }

  function show(status) {
    maxBytes = status.upload_bytes;
    precision.placeholder = rounded(100 * status.precision, 2);
  }
  return { element: form, show };
}

function readingField([name, label]) {
  return h("label", {}, label, h("input", { name, placeholder: "detected", spellcheck: "false" }));
}

/** Return the `element`, and `show(job)`, which brings it up to date. */
function jobCard(job) {
  const header = jobHeader(job.id, h("a.button.primary", { href: `#/jobs/${job.id}` }, "Review"));
  const notes = job.notes.map((note) => h("p.quiet", {}, note));
  const about = h("p.quiet", {}, `${count(job.documents, "document")} · ${when(job.created)}`);
  const tools = h(
    "div.tools",
    {},
    h("button.plain", { onclick: () => askForPrecision(job.id, job.precision) }, "Change the precision"),
    h("button.plain", { onclick: () => deleteJob(job) }, "Delete"),
  );
  const element = h("article.card.stack.tight", {}, header.element, notes, h("div.row", {}, about, tools));

  function show(latest) {
    job = latest;
    header.show(job);
  }
  return { element, show };
}

async function deleteJob(job) {
  const also = "every answer about it, and every version of the model that learned from those";
  if (!confirm(`Delete ${job.name}, with ${also}? This cannot be undone.`)) return;
  await call("DELETE", `jobs/${job.id}`).catch((error) => toast(error.message));
  dispatchEvent(new Event("refresh"));
}

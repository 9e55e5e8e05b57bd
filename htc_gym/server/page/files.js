// The first view: bringing a file, and the list of those brought.
import { call } from "./api.js";
import { count, fill, h, number, toast, when } from "./dom.js";
import { askForPrecision, jobHeader } from "./progress.js";

const READING = {
  text_column: "Text column",
  pair_column: "Second text of a pair",
  id_column: "Id column",
  header_row: "Header row, or 0 for none",
  sheet: "Sheet",
  delimiter: "Delimiter",
  encoding: "Encoding",
  format: "Format",
};

export function filesView(root) {
  const [form, showStatus] = uploadForm(),
    list = h("div.stack"),
    cards = new Map();
  fill(root, form, list);
  return {
    async refresh(status) {
      showStatus(status);
      const { jobs } = await call("GET", "jobs");
      for (const [id, card] of cards) if (!jobs.some((job) => job.id === id)) card.element.remove();
      for (const job of jobs.toReversed()) {
        if (!cards.has(job.id)) list.prepend(cards.set(job.id, jobCard(job)).get(job.id).element);
        cards.get(job.id).show(job);
      }
      return jobs.some((job) => job.sorted < job.documents);
    },
  };
}

function uploadForm() {
  const picker = h("input", { type: "file", hidden: true, onchange: () => bring(picker.files[0]) });
  const button = h("button.primary", { type: "button", onclick: () => picker.click() }, "Choose a file");
  const precision = h("input", { type: "number", min: 1, max: 99.9, step: "any" });
  const problem = h("div", { role: "alert" });
  const field = (name, label) =>
    h("label", {}, label, h("input", { name, placeholder: "detected", spellcheck: "false" }));
  const options = h(
    "details",
    {},
    h("summary", {}, "Precision and reading options"),
    h(
      "div.fields",
      {},
      h("label", {}, "Precision to promise, in %", precision),
      Object.entries(READING).map((entry) => field(...entry)),
    ),
  );
  const form = h(
    "form.card.drop",
    { onsubmit: (event) => event.preventDefault(), ondragover: hover(true), ondragleave: hover(false), ondrop },
    h("h1", {}, "Bring a file of documents"),
    h(
      "p.quiet",
      {},
      "Drop a CSV, Excel, Parquet, JSON or text file here. The model files what it is sure of, and asks you about the rest.",
    ),
    picker,
    button,
    problem,
    options,
  );
  let limit = Infinity;

  function hover(isOver) {
    return (event) => {
      event.preventDefault();
      form.classList.toggle("over", isOver);
    };
  }

  function ondrop(event) {
    hover(false)(event);
    bring(event.dataTransfer.files[0]);
  }

  async function bring(file) {
    if (!file || button.ariaBusy) return;
    const query = new URLSearchParams([["name", file.name], ...[...new FormData(form)].filter(([, value]) => value)]);
    if (precision.value) query.set("precision", +(precision.value / 100).toFixed(6));
    fill(problem);
    button.ariaBusy = "true";
    try {
      if (file.size > limit)
        throw new Error(`${file.name} is larger than ${number(limit)} bytes, which is the limit. Split or compress it`);
      const job = await call("POST", `jobs?${query}`, file);
      location.hash = `#/jobs/${job.id}`;
      toast(job.notes.join("\n"));
    } catch (error) {
      fill(problem, h("p.notice.bad", {}, error.message));
      options.open ||= /--\w|precision/.test(error.message);
    }
    button.ariaBusy = null;
    picker.value = "";
  }

  const showStatus = (status) => {
    limit = status.upload_bytes;
    precision.placeholder = +(100 * status.precision).toFixed(2);
  };
  return [form, showStatus];
}

function jobCard(job) {
  const review = h("a.button.primary", { href: `#/jobs/${job.id}` }, "Review");
  const [header, showProgress] = jobHeader(job.id, review);
  const about = h("p.quiet", {}, `${count(job.documents, "document")} · ${when(job.created)}`);
  const change = h("button.plain", { onclick: () => askForPrecision(job.id, job.precision) }, "Change the precision");
  const footer = h(
    "div.row",
    {},
    about,
    h("div.tools", {}, change, h("button.plain", { onclick: () => remove(job) }, "Delete")),
  );
  const show = (current) => showProgress((job = current));
  return {
    element: h(
      "article.card.stack.tight",
      {},
      header,
      job.notes.map((note) => h("p.quiet", {}, note)),
      footer,
    ),
    show,
  };
}

async function remove(job) {
  const also = "every answer about it, and every version of the model that learned from those";
  if (!confirm(`Delete ${job.name}, with ${also}? This cannot be undone.`)) return;
  await call("DELETE", `jobs/${job.id}`).catch((error) => toast(error.message));
  dispatchEvent(new Event("refresh"));
}

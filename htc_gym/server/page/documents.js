// A job's documents as a list that can be searched, and from which any one can be opened and corrected.
//
// The address holds the search and the page, so that Back and a reload come to the same place.
import { call } from "./api.js";
import { chips, fill, h, number, onChange, refill, refreshNow } from "./dom.js";
import { jobHeader } from "./progress.js";
import { searchLabels } from "./search.js";

const STATES = { "": "All", filed: "Filed", reviewed: "Reviewed", waiting: "Waiting" };
const SOURCES = { "": "From anyone", person: "From a person", llm: "From the language model", model: "From the model" };
const BY = { person: "by a person", llm: "by the language model", model: "by the model" };
const PAGE_SIZE = 50;
const TYPING_MILLISECONDS = 250;

export function documentsView(root, { jobId, query }) {
  const header = jobHeader(jobId);
  const words = h("input", {
    type: "search",
    placeholder: "Words, or an id",
    "aria-label": "Search the documents",
    maxlength: 200,
    value: query.get("query"),
    oninput,
  });
  const source = h(
    "select",
    { "aria-label": "Source of the labels", onchange: () => goTo("source", source.value) },
    Object.entries(SOURCES).map(([value, name]) => h("option", { value }, name)),
  );
  source.value = query.get("source") ?? "";
  const filters = h("div.tools");
  const paging = h("div.tools");
  const list = h("ul.card.documents");
  let typingTimer;
  let listed; // What the list was last fetched for
  fill(root, header.element, h("div.row", {}, h("div.tools.filters", {}, words, source, filters), paging), list);

  const address = () => `#/jobs/${jobId}/documents${query.size ? "?" : ""}${query}`;
  let scrollToRestore = sessionStorage.listed === address() ? Number(sessionStorage.listedScroll) : 0;

  function goTo(name, value) {
    query.delete("start");
    if (value) query.set(name, value);
    else query.delete(name);
    history.replaceState(null, "", address());
    refreshNow();
  }

  function oninput() {
    clearTimeout(typingTimer);
    typingTimer = setTimeout(() => goTo("query", words.value.trim()), TYPING_MILLISECONDS);
  }

  function stateButton([value, name]) {
    const isChosen = value === (query.get("state") ?? "");
    const onclick = () => goTo("state", value);
    return h("button", { "data-id": name, "aria-pressed": String(isChosen), onclick }, name);
  }

  function labelButton() {
    const label = query.get("label");
    const onclick = () => (label ? goTo("label", "") : searchLabels({}, [], ({ id }) => goTo("label", id)));
    const attributes = { "data-id": "label", "aria-pressed": String(Boolean(label)), onclick };
    return h("button", attributes, label ? `Under ${label} ✕` : "Under a label");
  }

  function pageButton(name, start, total) {
    const disabled = start < 0 || start >= total;
    return h("button", { "data-id": name, disabled, onclick: () => goTo("start", start) }, name);
  }

  const showPage = onChange(({ documents, total }) => {
    const start = Number(query.get("start"));
    const isEmpty = documents.length === 0;
    const range = `${number(start + 1)}–${number(start + documents.length)} of ${number(total)}`;
    refill(filters, labelButton(), h("span.joined", {}, Object.entries(STATES).map(stateButton)));
    refill(
      paging,
      !isEmpty && h("span.quiet", {}, range),
      pageButton("Previous", Math.min(start - PAGE_SIZE, start && total - 1), total),
      pageButton("Next", start + PAGE_SIZE, total),
    );
    refill(list, documents.map(listItem), isEmpty && h("li.quiet", {}, "There are none."));
  });

  function listItem({ row, id, text, state, source, deepest }) {
    const link = h(
      "a",
      { href: `#/jobs/${jobId}/rows/${row}`, "data-id": `row ${row}` },
      h(`span.state.${state}`, {}, state, h("span.source", {}, BY[source])),
      h("span.excerpt", { dir: "auto" }, h("span.id", {}, id), " ", text),
      h("span.chips", {}, chips(deepest)),
    );
    return h("li", {}, link);
  }

  /** A search reads the whole job, so the list is fetched again only when something has changed. */
  async function refreshList(job, status) {
    const asked = query.toString();
    const wanted = JSON.stringify([asked, job, status.version]);
    if (wanted === listed) return;
    const page = await call("GET", `jobs/${jobId}/documents?count=${PAGE_SIZE}&${asked}`);
    if (asked !== query.toString()) return; // The user has gone on meanwhile.
    listed = wanted;
    showPage(page, asked); // A new query redraws the controls, even with the same rows.
  }

  return {
    async refresh(status) {
      const job = await call("GET", `jobs/${jobId}`);
      header.show(job);
      const [isEstimating] = await Promise.all([header.refreshProgress(status), refreshList(job, status)]);
      if (scrollToRestore && list.isConnected) scrollTo(0, scrollToRestore);
      scrollToRestore = 0;
      return isEstimating;
    },

    leave() {
      clearTimeout(typingTimer);
      sessionStorage.listed = address();
      sessionStorage.listedScroll = scrollToRestore || scrollY;
    },
  };
}

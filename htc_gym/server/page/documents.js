// A job's documents as a list, from which any one can be opened and corrected.
import { call } from "./api.js";
import { chips, fill, h, number, onChange, refill } from "./dom.js";
import { jobHeader } from "./progress.js";

const FILTERS = { "": "All", filed: "Filed", reviewed: "Reviewed", waiting: "Waiting" };
const PAGE_SIZE = 50;

export function documentsView(root, jobId) {
  const header = jobHeader(jobId);
  const controls = h("div.row");
  const list = h("ul.card.documents");
  let filter = sessionStorage.filter ?? "";
  let start = 0;
  fill(root, header.element, controls, list);

  function goTo(newFilter, newStart) {
    filter = newFilter;
    start = newStart;
    sessionStorage.filter = filter;
    dispatchEvent(new Event("refresh"));
  }

  function filterButton([value, name]) {
    const onclick = () => goTo(value, 0);
    return h("button", { "data-id": name, "aria-pressed": String(value === filter), onclick }, name);
  }

  function pageButton(name, newStart, total) {
    const disabled = newStart < 0 || newStart >= total;
    return h("button", { "data-id": name, disabled, onclick: () => goTo(filter, newStart) }, name);
  }

  const showPage = onChange(({ documents, total }) => {
    const isEmpty = documents.length === 0;
    const range = `${number(start + 1)}–${number(start + documents.length)} of ${number(total)}`;
    const filters = h("span.joined", {}, Object.entries(FILTERS).map(filterButton));
    const paging = h(
      "div.tools",
      {},
      !isEmpty && h("span.quiet", {}, range),
      pageButton("Previous", start - PAGE_SIZE, total),
      pageButton("Next", start + PAGE_SIZE, total),
    );
    refill(controls, filters, paging);
    refill(list, documents.map(listItem), isEmpty && h("li.quiet", {}, "There are none."));
  });

  function listItem({ row, id, text, state, names }) {
    const link = h(
      "a",
      { href: `#/jobs/${jobId}/rows/${row}`, "data-id": `row ${row}` },
      h(`span.state.${state}`, {}, state),
      h("span.excerpt", { dir: "auto" }, h("span.id", {}, id), " ", text),
      h("span.chips", {}, chips(names)),
    );
    return h("li", {}, link);
  }

  function pageQuery() {
    const query = new URLSearchParams({ start, count: PAGE_SIZE });
    if (filter) query.set("state", filter);
    return query.toString();
  }

  return {
    async refresh() {
      const query = pageQuery();
      const [job, page] = await Promise.all([
        call("GET", `jobs/${jobId}`),
        call("GET", `jobs/${jobId}/documents?${query}`),
      ]);
      header.show(job);
      // The user may have gone to another page meanwhile. A new query redraws the controls, even with the same rows.
      if (query === pageQuery()) showPage(page, query);
      return job.sorted < job.documents;
    },
  };
}

// A job's documents as a list, from which any one can be opened and corrected.
import { call } from "./api.js";
import { chips, fill, h, number, onChange, refill } from "./dom.js";
import { jobHeader } from "./progress.js";

const FILTERS = { "": "All", filed: "Filed", reviewed: "Reviewed", waiting: "Waiting" };
const PAGE = 50;

export function documentsView(root, job) {
  const [header, showJob] = jobHeader(job),
    controls = h("div.row"),
    list = h("ul.card.documents");
  let state = sessionStorage.filter ?? "",
    start = 0;
  fill(root, header, controls, list);

  const go = (newState, newStart) => () => {
    [state, start] = [(sessionStorage.filter = newState), newStart];
    dispatchEvent(new Event("refresh"));
  };

  const show = onChange(({ documents, total }) => {
    const filter = ([value, name]) =>
      h("button", { "data-id": name, "aria-pressed": `${value === state}`, onclick: go(value, 0) }, name);
    const turn = (name, to) =>
      h("button", { "data-id": name, disabled: to < 0 || to >= total, onclick: go(state, to) }, name);
    const range =
      documents.length > 0 &&
      h("span.quiet", {}, `${number(start + 1)}–${number(start + documents.length)} of ${number(total)}`);
    refill(
      controls,
      h("span.joined", {}, Object.entries(FILTERS).map(filter)),
      h("div.tools", {}, range, turn("Previous", start - PAGE), turn("Next", start + PAGE)),
    );
    refill(list, documents.map(item), !documents.length && h("li.quiet", {}, "There are none."));
  });

  function item({ row, id, text, state, names }) {
    const words = h("span.excerpt", { dir: "auto" }, h("span.id", {}, id), " ", text);
    return h(
      "li",
      {},
      h(
        "a",
        { href: `#/jobs/${job}/rows/${row}`, "data-id": `row ${row}` },
        h(`span.state.${state}`, {}, state),
        words,
        h("span.chips", {}, chips(names)),
      ),
    );
  }

  return {
    async refresh() {
      const query = new URLSearchParams({ start, count: PAGE, ...(state && { state }) }),
        asked = [state, start].join();
      const [progress, page] = await Promise.all([
        call("GET", `jobs/${job}`),
        call("GET", `jobs/${job}/documents?${query}`),
      ]);
      showJob(progress);
      if (asked === [state, start].join()) show(page, asked);
      return progress.sorted < progress.documents;
    },
  };
}

// A document's labels as a tree. Each row keeps its element from answer to answer, so that it can be seen to move.
import { fill, h } from "./dom.js";

const MARKS = { yes: ["✓", "yes"], no: ["✕", "no"], unknown: ["?", "not known"] };
const MOTION = { duration: 220, easing: "ease-out" };

/** Return the element, and a function that shows the server's `tree` in it. `edit(label, applies)` changes a label. */
export function treeView(edit) {
  const list = h("ul.tree"),
    empty = h("p.quiet", {}, "No label yet.");
  let rows = new Map();

  function show(nodes, asked, isAnother) {
    const old = isAnother ? new Map() : rows,
      focused = document.activeElement;
    const tops = new Map([...old].map(([id, row]) => [id, row.element.offsetTop]));
    const widths = new Map([...old].map(([id, row]) => [id, row.level.style.width]));
    rows = new Map(nodes.map((node) => [node.id, old.get(node.id) ?? treeRow(edit)]));
    for (const node of nodes) rows.get(node.id).show(node, node.id === asked);
    fill(
      list,
      [...rows.values()].map((row) => row.element),
    );
    empty.hidden = nodes.length > 0;
    if (list.contains(focused)) focused.focus({ preventScroll: true });
    if (isAnother || matchMedia("(prefers-reduced-motion)").matches) return;
    for (const [id, { element, level }] of rows) {
      if (!tops.has(id)) element.animate({ opacity: [0, 1] }, MOTION);
      else {
        element.animate({ translate: [`0 ${tops.get(id) - element.offsetTop}px`, "0 0"] }, MOTION);
        level.animate({ width: [widths.get(id), level.style.width] }, MOTION);
      }
    }
  }

  return [
    h("section.card.labels", { "aria-label": "Labels so far" }, h("h2.caption", {}, "Labels so far"), list, empty),
    show,
  ];
}

function treeRow(edit) {
  let shown;
  const mark = h("span.mark", { role: "img" }),
    name = h("bdi.name"),
    level = h("span"),
    figure = h("span.figure");
  const toggle = h("button.plain", { onclick: () => edit(shown.id, shown.score === null) });
  const element = h("li", {}, mark, name, h("span.meter", {}, level), figure, toggle);

  function show(node, isAsked) {
    shown = node;
    const isPlaced = node.score !== null;
    const [sign, meaning] = MARKS[node.answer] ?? [
      "",
      isAsked ? "asked now" : isPlaced ? "the model's guess" : "not placed",
    ];
    element.className = [isPlaced ? "placed" : "absent", node.answer, isAsked && "asked"].filter(Boolean).join(" ");
    element.style.setProperty("--depth", node.depth);
    element.ariaLevel = node.depth + 1;
    fill(mark, sign).ariaLabel = meaning;
    fill(name, node.name);
    fill(figure, isPlaced && `${Math.round(100 * node.score)}%`);
    level.style.width = `${100 * (node.score ?? 0)}%`;
    fill(toggle, isPlaced ? "−" : "+").ariaLabel = toggle.title = `${isPlaced ? "Remove" : "Add"} ${node.name}`;
  }
  return { element, level, show };
}

// A document's labels as a tree. Each row keeps its element from answer to answer, so that it can be seen to move.
import { fill, h, nameAndCode } from "./dom.js";

const ANSWER_MARKS = {
  yes: { sign: "✓", meaning: "yes" },
  no: { sign: "✕", meaning: "no" },
  unknown: { sign: "?", meaning: "not known" },
};
const MOTION = { duration: 220, easing: "ease-out" };

/** Return the `element`, and `show`, which draws the server's `tree` in it. `edit` takes a click on a label. */
export function treeView(edit) {
  const list = h("ul.tree");
  const emptyNote = h("p.quiet", {}, "No label yet.");
  const caption = h("h2.caption", {}, "Labels so far");
  const element = h("section.card.labels", { "aria-label": "Labels so far" }, caption, list, emptyNote);
  let rows = new Map();

  function show(nodes, askedId, isNewDocument) {
    const oldRows = isNewDocument ? new Map() : rows;
    const oldPlaces = placesOf(oldRows);
    const focused = document.activeElement;

    rows = new Map();
    for (const node of nodes) {
      const row = oldRows.get(node.id) ?? treeRow(edit);
      row.show(node, node.id === askedId);
      rows.set(node.id, row);
    }
    const items = [...rows.values()].map((row) => row.element);
    fill(list, items);
    emptyNote.hidden = nodes.length > 0;
    if (list.contains(focused)) focused.focus({ preventScroll: true });
    if (!isNewDocument && !matchMedia("(prefers-reduced-motion)").matches) animate(rows, oldPlaces);
  }
  return { element, show };
}

/** Return each row's `top`, and the `width` of its meter, by its label's id. */
function placesOf(rows) {
  const places = new Map();
  for (const [id, { element, level }] of rows) places.set(id, { top: element.offsetTop, width: level.style.width });
  return places;
}

/** New rows fade in, and the others slide from where they were. */
function animate(rows, oldPlaces) {
  for (const [id, { element, level }] of rows) {
    const old = oldPlaces.get(id);
    if (old) {
      element.animate({ translate: [`0 ${old.top - element.offsetTop}px`, "0 0"] }, MOTION);
      level.animate({ width: [old.width, level.style.width] }, MOTION);
    } else {
      element.animate({ opacity: [0, 1] }, MOTION);
    }
  }
}

function treeRow(edit) {
  let shownNode;
  const mark = h("span.mark", { role: "img" });
  const name = h("span.title");
  const level = h("span");
  const figure = h("span.figure");
  const toggle = h("button.plain", { onclick: (event) => edit(event, shownNode.id, shownNode.score === null) });
  const element = h("li", {}, mark, name, h("span.meter", {}, level), figure, toggle);

  function show(node, isAsked) {
    shownNode = node;
    const isPlaced = node.score !== null;
    element.className = isPlaced ? "placed" : "absent";
    if (node.answer) element.classList.add(node.answer);
    if (isAsked) element.classList.add("asked");
    element.style.setProperty("--depth", node.depth);
    element.ariaLevel = node.depth + 1;

    const { sign, meaning } = markOf(node, isAsked);
    fill(mark, sign);
    mark.ariaLabel = meaning;
    fill(name, nameAndCode(node));
    fill(figure, isPlaced && `${Math.round(100 * node.score)}%`);
    level.style.width = `${100 * (node.score ?? 0)}%`;
    fill(toggle, isPlaced ? "−" : "+");
    toggle.title = isPlaced ? `Remove ${node.name}` : `Add ${node.name}`;
    toggle.ariaLabel = toggle.title;
  }
  return { element, level, show };
}

function markOf(node, isAsked) {
  if (node.answer) return ANSWER_MARKS[node.answer];
  if (isAsked) return { sign: "", meaning: "asked now" };
  if (node.score === null) return { sign: "", meaning: "not placed" };
  return { sign: "", meaning: "the model's guess" };
}

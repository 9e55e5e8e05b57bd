// Finding any label of the taxonomy, by typing or by walking down it.
import { call } from "./api.js";
import { fill, h, nameAndCode, number, openDialog } from "./dom.js";
import { pathOf } from "./turn.js";

/**
 * `about` has the `job` and `row` of the document, if there is one, and `placed` the ids of its labels.
 * `choose(label, applies)` is called once, or never.
 */
export function searchLabels(about, placed, choose) {
  const input = h("input", {
    type: "text",
    role: "combobox",
    placeholder: "Type a word, or a code",
    maxlength: 200,
    spellcheck: "false",
    autofocus: true,
    "aria-label": "Find a label",
    "aria-controls": "found",
    "aria-expanded": "true",
    oninput: load,
    onkeydown,
  });
  const list = h("ul", { id: "found", role: "listbox", "aria-label": "Labels", tabindex: -1 });
  const where = h("div.where");
  const total = h("span");
  const hints = h(
    "div.hints.quiet",
    {},
    hint("Enter", "set"),
    hint("Shift Enter", "remove"),
    hint("→", "open"),
    hint("←", "back"),
    hint("Esc", "close"),
    total,
  );
  const dialog = h("dialog.search", { "aria-label": "Find a label" }, input, where, list, hints);
  const ancestors = []; // The labels that were opened on the way down
  let labels = [];
  let activeIndex = 0;
  let latestLoad;

  /** Fetch the matches, and show them unless a later search has begun meanwhile. */
  function load() {
    const query = new URLSearchParams({ ...about, query: input.value });
    if (ancestors.length) query.set("under", ancestors.at(-1).id);
    const thisLoad = call("GET", `labels?${query}`)
      .catch((error) => ({ labels: [], total: 0, problem: error.message }))
      .then((matches) => {
        if (thisLoad === latestLoad) show(matches);
      });
    latestLoad = thisLoad;
  }

  function show(matches) {
    labels = matches.labels;
    const trail = ancestors.map((label) => label.name).join(" › ");
    fill(where, ancestors.length > 0 && h("button.plain", { onclick: goUp }, "← ", trail));
    if (labels.length) fill(list, labels.map(option));
    else fill(list, h("li.quiet", {}, matches.problem ?? "No label matches."));
    fill(total, matches.total > labels.length && `${labels.length} of ${number(matches.total)}`);
    activate(0);
  }

  function option(label, index) {
    const description = label.description && h("p.about", {}, label.description);
    return h(
      "li",
      { id: `found-${index}`, role: "option", onclick: () => pick(label, true), onmousemove: () => activate(index) },
      h("div", {}, h("p", {}, nameAndCode(label)), pathOf(label), description),
      placed.includes(label.id) && optionButton(`Remove ${label.name}`, "Remove", () => pick(label, false)),
      label.children > 0 && optionButton(`Open ${label.name}`, `${number(label.children)} ›`, () => goDown(label)),
    );
  }

  function activate(index) {
    activeIndex = index;
    for (const position of labels.keys()) list.children[position].ariaSelected = position === index;
    input.setAttribute("aria-activedescendant", `found-${index}`);
    list.children[index]?.scrollIntoView({ block: "nearest" });
  }

  /** Move the highlight, which wraps round at either end. */
  function move(step) {
    if (labels.length) activate((activeIndex + step + labels.length) % labels.length);
  }

  function pick(label, applies) {
    if (!label || !dialog.open) return;
    dialog.close();
    choose(label, applies);
  }

  function showChildren() {
    input.value = "";
    input.focus();
    load();
  }

  function goDown(label) {
    if (!label?.children) return;
    ancestors.push(label);
    showChildren();
  }

  function goUp() {
    if (!ancestors.length) return;
    ancestors.pop();
    showChildren();
  }

  /** Return what a key does, or null if it is left to the text box. */
  function commandFor(event) {
    const isCaretAtEnd = input.selectionStart === input.value.length;
    if (event.key === "ArrowDown") return () => move(1);
    if (event.key === "ArrowUp") return () => move(-1);
    if (event.key === "ArrowRight" && isCaretAtEnd) return () => goDown(labels[activeIndex]);
    if (event.key === "ArrowLeft" && !input.value) return goUp;
    if (event.key === "Enter" && !event.repeat) return () => pick(labels[activeIndex], !event.shiftKey);
    return null;
  }

  async function onkeydown(event) {
    const command = commandFor(event);
    if (!command || event.isComposing) return;
    event.preventDefault();
    await latestLoad; // A quick typist presses Enter before the matches have come.
    command();
  }

  openDialog(dialog);
  load();
}

function hint(key, meaning) {
  return h("span", {}, h("kbd", {}, key), meaning);
}

/** A button inside an option. A click on it does not pick the option. */
function optionButton(accessibleName, text, action) {
  function onclick(event) {
    event.stopPropagation();
    action();
  }
  return h("button.plain", { tabindex: -1, onclick, "aria-label": accessibleName }, text);
}

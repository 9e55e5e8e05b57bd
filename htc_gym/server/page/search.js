// Finding any label of the taxonomy, by typing or by walking down it.
import { call } from "./api.js";
import { fill, h, number, openDialog } from "./dom.js";
import { pathOf } from "./turn.js";

/** `placed` are the ids of the document's labels. `choose(label, applies)` is called once, or never. */
export function searchLabels(placed, choose) {
  const input = h("input", {
    type: "text",
    role: "combobox",
    placeholder: "Type part of a name, or an id",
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
  const where = h("div.where"),
    total = h("span");
  const hint = (key, words) => h("span", {}, h("kbd", {}, key), words);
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
  const above = [];
  let labels = [],
    active = 0,
    latest;

  function load() {
    const query = new URLSearchParams({ query: input.value, ...(above.length && { under: above.at(-1).id }) });
    const loading = (latest = call("GET", `labels?${query}`)
      .catch((error) => ({ labels: [], total: 0, problem: error.message }))
      .then((found) => loading === latest && show(found)));
  }

  function show(found) {
    labels = found.labels;
    fill(
      where,
      above.length > 0 && h("button.plain", { onclick: up }, "← ", above.map((label) => label.name).join(" › ")),
    );
    fill(list, labels.map(option), !labels.length && h("li.quiet", {}, found.problem ?? "No label matches."));
    fill(total, found.total > labels.length && `${labels.length} of ${number(found.total)}`);
    activate(0);
  }

  function option(label, at) {
    const action = (name, words, act) => {
      const onclick = (event) => {
        event.stopPropagation();
        act();
      };
      return h("button.plain", { tabindex: -1, onclick, "aria-label": `${name} ${label.name}` }, words);
    };
    return h(
      "li",
      { id: `found-${at}`, role: "option", onclick: () => pick(label, true), onmousemove: () => activate(at) },
      h(
        "div",
        {},
        h("p", {}, h("bdi.name", {}, label.name), !label.id.endsWith(label.name) && h("span.id", {}, label.id)),
        pathOf(label),
        label.description && h("p.about", {}, label.description),
      ),
      placed.includes(label.id) && action("Remove", "Remove", () => pick(label, false)),
      label.children > 0 && action("Open", `${number(label.children)} ›`, () => down(label)),
    );
  }

  function activate(at) {
    active = at;
    labels.forEach((_, each) => (list.children[each].ariaSelected = each === at));
    input.setAttribute("aria-activedescendant", `found-${at}`);
    list.children[at]?.scrollIntoView({ block: "nearest" });
  }

  function pick(label, applies) {
    if (!label || !dialog.open) return;
    dialog.close();
    choose(label.id, applies);
  }

  function walk() {
    input.value = "";
    input.focus();
    load();
  }

  function down(label) {
    if (label?.children) walk(above.push(label));
  }

  function up() {
    if (above.pop()) walk();
  }

  async function onkeydown(event) {
    const keys = {
      ArrowDown: () => activate((active + 1) % labels.length || 0),
      ArrowUp: () => activate((active + labels.length - 1) % labels.length || 0),
      ArrowRight: input.selectionStart === input.value.length && (() => down(labels[active])),
      ArrowLeft: !input.value && up,
      Enter: () => pick(labels[active], !event.shiftKey),
    };
    if (!keys[event.key] || event.isComposing) return;
    event.preventDefault();
    await latest; // A quick typist presses Enter before the matches have come.
    keys[event.key]();
  }

  openDialog(dialog);
  load();
}

// Building the page. Strings always become text nodes, so nothing from a user's file can be read as markup.

/**
 * Make an element. `tag` may have classes, as in "p.quiet".
 * Attributes that start with "on" are listeners. False and null ones are left out.
 */
export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : value);
  }
  return fill(element, children);
}

/** Replace an element's children, and return it. False, null and empty ones are left out. */
export function fill(element, ...children) {
  const shown = children.flat(Infinity).filter((child) => child || child === 0);
  element.replaceChildren(...shown);
  return element;
}

/** As `fill`, but the control with the same `data-id` keeps the focus, so that a keyboard does not lose its place. */
export function refill(element, ...children) {
  const focused = document.activeElement;
  const focusedId = element.contains(focused) ? focused.dataset.id : undefined;
  fill(element, children);
  if (focusedId) element.querySelector(`[data-id="${CSS.escape(focusedId)}"]`)?.focus({ preventScroll: true });
}

/** Return a function that calls `draw` only when its arguments differ from the last ones. */
export function onChange(draw) {
  let last;
  return (...values) => {
    const key = JSON.stringify(values);
    if (key !== last) draw(...values);
    last = key;
  };
}

export function table(titles, rows) {
  const headings = titles.map((title) => h("th", { scope: "col" }, title));
  const head = h("thead", {}, h("tr", {}, headings));
  const body = h("tbody", {}, rows.map(tableRow));
  return h("div.scrolls", {}, h("table", {}, head, body));
}

function tableRow(values) {
  const cells = values.map((value) => h("td", {}, value));
  return h("tr", {}, cells);
}

/** A label's name and its code. */
export function nameAndCode({ name, code }) {
  return [h("bdi.name", {}, name), code && h("span.code", {}, code)];
}

export function chips(labels) {
  if (!labels.length) return h("i.quiet", {}, "no label");
  return labels.map((label) => h("span.chip", {}, nameAndCode(label)));
}

/** Have the page's frame and its view ask the server for news at once. */
export function refreshNow() {
  dispatchEvent(new Event("refresh"));
}

export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const rounded = (value, decimals) => Number(value.toFixed(decimals));
export const percent = (share, decimals = 1) => `${rounded(100 * share, decimals)}%`;
export const when = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

const TOAST_MILLISECONDS = 6000;
let toastTimer;

/** Show a message for a few seconds. With none, clear the one that is shown. */
export function toast(message) {
  const box = document.getElementById("toast");
  fill(box, message && h("p", {}, message));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(box), TOAST_MILLISECONDS);
}

/** Show a form in a dialog, and call `submit` with its data if it is sent. */
export function openForm(title, submit, ...children) {
  function onsubmit(event) {
    event.preventDefault();
    dialog.close();
    submit(new FormData(event.target));
  }
  const form = h("form.stack", { onsubmit }, h("h2", {}, title), children);
  const dialog = openDialog(h("dialog", { "aria-label": title }, form));
  return dialog;
}

export function cancelButton() {
  return h("button", { type: "button", onclick: (event) => event.target.closest("dialog").close() }, "Cancel");
}

/** A radio button or a checkbox with its words. */
export function tickBox(type, attributes, ...words) {
  return h("label.tick", {}, h("input", { type, ...attributes }), h("span", {}, words));
}

/** Show a dialog that leaves the page when it is closed. */
export function openDialog(dialog) {
  dialog.addEventListener("close", () => dialog.remove());
  dialog.addEventListener("mousedown", (event) => {
    const isOnBackdrop = event.target === dialog;
    if (isOnBackdrop) dialog.close();
  });
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

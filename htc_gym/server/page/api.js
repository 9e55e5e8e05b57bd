// Talking to the server.
import { h, openDialog } from "./dom.js";

export class Refusal extends Error {
  /** A status of 0 means that the server did not reply. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

// Each tab is a reviewer of its own, and stays the same one when it is reloaded. A duplicate of a tab gets a copy of
// its storage, so the name is there only while no page is using it.
export const reviewer = sessionStorage.leftBy ?? crypto.getRandomValues(new Uint32Array(3)).join("-");
sessionStorage.removeItem("leftBy");
addEventListener("pageshow", () => sessionStorage.removeItem("leftBy"));
addEventListener("pagehide", () => sessionStorage.setItem("leftBy", reviewer));

const SLOW_MILLISECONDS = 500;
let slowRequests = 0;

/** Wait for a request, and say on the page that it is slow, if it is. */
async function showingIfSlow(pending) {
  let isSlow = false;
  const count = (change) => {
    slowRequests += change;
    document.getElementById("slow").hidden = slowRequests === 0;
  };
  const timer = setTimeout(() => {
    isSlow = true;
    count(1);
  }, SLOW_MILLISECONDS);
  try {
    return await pending;
  } finally {
    clearTimeout(timer);
    if (isSlow) count(-1);
  }
}

/** Send a request with the token, asking for that if need be. `body` is a file, or else is sent as JSON. */
export async function send(method, path, body, options = {}) {
  const token = sessionStorage.token;
  const init = { method, headers: {}, body, ...options };
  if (token) init.headers.Authorization = `Bearer ${token}`;
  if (body !== undefined && !(body instanceof Blob)) {
    init.headers["Content-Type"] = "application/json";
    init.body = JSON.stringify(body);
  }

  let response;
  try {
    response = await showingIfSlow(fetch(path, init));
  } catch {
    throw new Refusal("The server did not reply.", 0);
  }
  if (response.status !== 401) return response;
  // Another request may have been given a new token meanwhile.
  if (token === sessionStorage.token) await askForToken(Boolean(token));
  return send(method, path, body, options);
}

/** As `send`, but a refusal is thrown, with the server's reason. */
export async function request(method, path, body, options) {
  const response = await send(method, `v1/${path}`, body, options);
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: `the server failed (${response.status})` }));
  throw new Refusal(detail, response.status);
}

/** As `request`, but return the JSON of the reply. */
export async function call(method, path, body) {
  const response = await request(method, path, body);
  return response.status === 204 ? null : response.json();
}

let pendingToken;

/** Return a promise that resolves when the dialog is closed. Requests that are refused together share one dialog. */
function askForToken(wasWrong) {
  pendingToken ??= new Promise((resolve) => {
    const input = h("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autofocus: true });
    const onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.token = input.value.trim();
      dialog.close();
    };
    const onclose = () => {
      pendingToken = undefined;
      resolve();
    };
    const form = h(
      "form.stack",
      { onsubmit },
      h("h2", {}, wasWrong ? "That token is wrong" : "This server needs a token"),
      h("p.quiet", {}, "Whoever started the server chose it. This tab remembers it until it is closed."),
      h("label", {}, "Token", input),
      h("button.primary", {}, "Go on"),
    );
    const dialog = openDialog(h("dialog.token", { "aria-label": "Token", onclose }, form));
  });
  return pendingToken;
}

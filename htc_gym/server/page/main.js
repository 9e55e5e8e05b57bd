// The page's frame: which view is shown, and the polling that keeps it current.
//
// A view is a function of the element to draw in, and of what the address names. It returns an object with
// `refresh(status)`, which gives true if the view expects a change soon, and perhaps with `leave()`.
import { call } from "./api.js";
import { documentsView } from "./documents.js";
import { count, fill, h, onChange, refill } from "./dom.js";
import { showFailures } from "./failures.js";
import { filesView } from "./files.js";
import { modelsView } from "./models.js";
import { reviewView } from "./review.js";

const VIEWS = { Files: filesView, Review: reviewView, Documents: documentsView, Model: modelsView };
const BUSY_POLL_MILLISECONDS = 500;
const IDLE_POLL_MILLISECONDS = 2500;
const UPDATING = "The model is learning from the answers. You can go on meanwhile.";
const NO_REPLY = "The server is not answering. Your answers so far are safe, and this page will go on when it is back.";

const main = document.querySelector("main");
let view;
let pollTimer;
let latestPoll = 0;

const showBanner = onChange((message) => {
  fill(document.getElementById("banners"), message && h("p.notice", {}, message));
});

/** Return the `name` of the view that the address asks for, with any `jobId`, `row` and `query`. */
function parseAddress() {
  if (location.hash === "#/model") return { name: "Model" };
  const [path, query] = location.hash.split("?");
  const match = path.match(/^#\/jobs\/(?<jobId>\d+)(?:\/(?<part>documents|rows)\/?(?<row>\d+)?)?$/);
  if (!match) return { name: "Files" };
  const { jobId, part, row } = match.groups;
  const name = part === "documents" ? "Documents" : "Review";
  return { name, jobId, row, query: new URLSearchParams(query) };
}

function route() {
  view?.leave?.();
  document.querySelector("dialog:not(.token)")?.close();
  const address = parseAddress();
  const { name, jobId } = address;
  if (jobId) sessionStorage.job = jobId;
  const root = h("div.stack");
  fill(main, root);
  main.focus({ preventScroll: true });
  view = VIEWS[name](root, address);
  scrollTo(0, 0);
  document.title = `${name} · htc-gym`;
  showLinks(name);
  poll();
}

function showLinks(currentName) {
  const link = (name, href) => h("a", { href, "aria-current": name === currentName ? "page" : null }, name);
  const links = [link("Files", "#/")];
  if (sessionStorage.job) {
    const jobAddress = `#/jobs/${sessionStorage.job}`;
    const lastListed = sessionStorage.listed?.startsWith(`${jobAddress}/`) && sessionStorage.listed;
    links.push(link("Review", jobAddress), link("Documents", lastListed || `${jobAddress}/documents`));
  }
  links.push(link("Model", "#/model"), link("API", "docs"));
  refill(document.querySelector("nav"), links);
}

function showRun(status) {
  const version = status.version ? `version ${status.version}` : null;
  const parts = [status.run, version, count(status.labels, "label")];
  fill(document.getElementById("run"), parts.filter(Boolean).join(" · "));
}

/** Refresh the view, and plan the next poll, unless another has begun meanwhile. */
async function poll() {
  latestPoll += 1;
  const thisPoll = latestPoll;
  let isBusy = true;
  clearTimeout(pollTimer);
  try {
    const status = await call("GET", "status");
    showRun(status);
    showFailures(status);
    const expectsChange = await view.refresh(status);
    isBusy = expectsChange || status.updating;
    showBanner(status.updating && UPDATING);
  } catch (error) {
    if (error.status === 404 && thisPoll === latestPoll) {
      forgetJob();
      return;
    }
    showBanner(error.status === 0 ? NO_REPLY : error.message);
  }
  if (thisPoll === latestPoll) pollTimer = setTimeout(poll, isBusy ? BUSY_POLL_MILLISECONDS : IDLE_POLL_MILLISECONDS);
}

/** Someone has deleted the job that is shown. */
function forgetJob() {
  delete sessionStorage.job;
  history.replaceState(null, "", "#/");
  route();
}

history.scrollRestoration = "manual"; // A view has nothing to scroll until the server has replied.
addEventListener("hashchange", route);
addEventListener("pagehide", () => view.leave?.());
addEventListener("pageshow", route);
addEventListener("refresh", poll);

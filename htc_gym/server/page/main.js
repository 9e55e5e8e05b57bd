// The page's frame: which view is shown, and the polling that keeps it current.
//
// A view is a function of the element to draw in. It returns `refresh(status)`, which gives true if the view expects
// a change soon, and may return `leave()`.
import { call } from "./api.js";
import { documentsView } from "./documents.js";
import { count, fill, h, onChange, refill } from "./dom.js";
import { filesView } from "./files.js";
import { modelsView } from "./models.js";
import { reviewView } from "./review.js";

const SOON = 500,
  LATER = 2500;
const main = document.querySelector("main");
let view,
  timer,
  polls = 0;

const showBanners = onChange((...messages) => {
  fill(
    document.getElementById("banners"),
    messages.map((message) => message && h("p.notice", {}, message)),
  );
});

function route() {
  view?.leave?.();
  const [, job, part, row] = location.hash.match(/^#\/jobs\/(\d+)(?:\/(documents|rows)\/?(\d+)?)?$/) ?? [];
  const name = job ? (part === "documents" ? "Documents" : "Review") : location.hash === "#/model" ? "Model" : "Files";
  if (job) sessionStorage.job = job;
  const root = h("div.stack");
  fill(main, root).focus({ preventScroll: true });
  view = { Files: filesView, Review: reviewView, Documents: documentsView, Model: modelsView }[name](root, job, row);
  document.title = `${name} · htc-gym`;
  showLinks(name);
  poll();
}

function showLinks(current) {
  const job = sessionStorage.job && `#/jobs/${sessionStorage.job}`;
  const links = { Files: "#/", Review: job, Documents: job && `${job}/documents`, Model: "#/model", API: "docs" };
  const link = ([name, href]) => href && h("a", { href, "aria-current": name === current && "page" }, name);
  refill(document.querySelector("nav"), Object.entries(links).map(link));
}

async function poll() {
  const turn = ++polls;
  let isBusy = true;
  clearTimeout(timer);
  try {
    const status = await call("GET", "status");
    const version = status.version ? `version ${status.version}` : null;
    fill(
      document.getElementById("run"),
      [status.run, version, count(status.labels, "label")].filter(Boolean).join(" · "),
    );
    isBusy = (await view.refresh(status)) || status.updating;
    showBanners(status.failure, status.updating && "The model is learning from the answers. You can go on meanwhile.");
  } catch (error) {
    if (error.status === 404 && turn === polls) return forgetJob();
    const isAway = error.status === 0;
    showBanners(
      isAway
        ? "The server is not answering. Your answers so far are safe, and this page will go on when it is back."
        : error.message,
    );
  }
  if (turn === polls) timer = setTimeout(poll, isBusy ? SOON : LATER);
}

/** Someone has deleted the job that is shown. */
function forgetJob() {
  delete sessionStorage.job;
  history.replaceState(null, "", "#/");
  route();
}

addEventListener("hashchange", route);
addEventListener("pagehide", () => view.leave?.());
addEventListener("pageshow", route);
addEventListener("refresh", poll);

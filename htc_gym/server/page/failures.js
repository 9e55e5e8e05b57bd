// Failures, which stay at the top of every view until dismissed, and the server's messages in the page's words.
import { fill, h } from "./dom.js";

export const READING_OPTIONS = {
  header_row: "Header row",
  sheet: "Sheet",
  delimiter: "Delimiter",
  encoding: "Encoding",
  format: "Format",
};
export const ROLES = { text: "Text", pair: "Second text", id: "Id", labels: "Labels" };
const CONTROLS = {
  ...READING_OPTIONS,
  text_column: ROLES.text,
  pair_column: ROLES.pair,
  id_column: ROLES.id,
  label_column: ROLES.labels,
};

let own = []; // What failed in this tab
let ofServer = [];
let dismissed = [];
let shown;

/** The readers also serve the command line, and name its flags. Return a message that names the page's controls. */
export function plainWords(message) {
  return message
    .replace(/\. --label-column none sets them aside/, "")
    .replace(/ more from `pick`/, " more reviews")
    .replace(/--([a-z][a-z-]+)/g, (flag, name) => {
      const control = CONTROLS[name.replaceAll("-", "_")];
      return control ? `“${control}”` : flag;
    });
}

export function reportFailure(message) {
  own = [...own.filter((other) => other !== message), message];
  dismissed = dismissed.filter((other) => other !== message);
  draw();
}

export function showFailures({ failure, failed_jobs }) {
  const ofJobs = failed_jobs.map((job) => `The model gave up reading ${job.name}: ${job.failure}.`);
  ofServer = [failure, ...ofJobs].filter(Boolean);
  dismissed = dismissed.filter((message) => ofServer.includes(message)); // If it fails again, that shows.
  draw();
}

function dismiss(message) {
  own = own.filter((other) => other !== message);
  dismissed.push(message);
  draw();
}

function draw() {
  const messages = [...ofServer, ...own].filter((message) => !dismissed.includes(message));
  if (messages.join("\n") === shown) return;
  shown = messages.join("\n");
  const banners = messages.map((message) => {
    const button = h("button.plain", { onclick: () => dismiss(message) }, "Dismiss");
    return h("p.notice.bad", {}, plainWords(message), " ", button);
  });
  fill(document.getElementById("failures"), banners);
}

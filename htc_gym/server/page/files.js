// The first view: the files that have been brought, and deleting one.
import { call } from "./api.js";
import { cancelButton, count, fill, h, onChange, openForm, refreshNow, tickBox, when } from "./dom.js";
import { plainWords, reportFailure } from "./failures.js";
import { askForPrecision } from "./precision.js";
import { jobHeader } from "./progress.js";
import { uploadArea } from "./uploads.js";

// An estimate is costly, so only the newest files get one here. Any other gets its own when it is opened.
const FILES_ESTIMATED = 5;

export function filesView(root) {
  const uploads = uploadArea();
  const list = h("div.stack");
  const kept = h("div");
  const cards = new Map();
  fill(root, uploads.element, list, kept);

  function showJobs(jobs) {
    for (const [id, card] of cards) {
      const isDeleted = !jobs.some((job) => job.id === id);
      if (isDeleted) card.element.remove();
    }
    for (const job of jobs.toReversed()) {
      if (!cards.has(job.id)) {
        const card = jobCard(job);
        cards.set(job.id, card);
        list.prepend(card.element);
      }
      cards.get(job.id).show(job);
    }
  }

  const showDeleted = onChange((deleted) => {
    const caption = h("h2.caption", {}, "Answers kept from deleted files");
    fill(kept, deleted.length > 0 && h("section.card.stack.tight.kept", {}, caption, deleted.map(keptRow)));
  });

  return {
    async refresh(status) {
      uploads.show(status);
      const [{ jobs }, deleted] = await Promise.all([call("GET", "jobs"), call("GET", "jobs/deleted")]);
      showJobs(jobs);
      showDeleted(deleted.jobs);
      const newest = jobs.slice(0, FILES_ESTIMATED).map((job) => cards.get(job.id));
      const outcomes = await Promise.allSettled(newest.map((card) => card.refreshProgress(status)));
      return outcomes.some(({ value }) => value) || jobs.some((job) => job.sorted < job.documents && !job.failure);
    },
  };
}

/** Return the `element`, with `show(job)` and `refreshProgress(status)`, which bring it up to date. */
function jobCard(job) {
  const header = jobHeader(job.id, h("a.button.primary", { href: `#/jobs/${job.id}` }, "Review"));
  const notes = job.notes.map((note) => h("p.quiet", {}, plainWords(note)));
  const about = h("p.quiet", {}, `${count(job.documents, "document")} · ${when(job.created)}`);
  const tools = h(
    "div.tools",
    {},
    h("button.plain", { onclick: () => askForPrecision(job.id, job.precision) }, "Change the precision"),
    h("button.plain", { onclick: () => askToDelete(job, false) }, "Delete"),
  );
  const element = h("article.card.stack.tight", {}, header.element, notes, h("div.row", {}, about, tools));

  function show(latest) {
    job = latest;
    header.show(job);
  }
  return { element, show, refreshProgress: header.refreshProgress };
}

function keptRow(job) {
  const button = h("button.plain", { onclick: () => askToDelete(job, true) }, "Erase");
  return h("div.row", {}, h("p", {}, `${job.name}: ${count(job.answers, "answered document")}`), button);
}

async function askToDelete(job, isDeleted) {
  const fail = (error) => reportFailure(`${job.name} was not deleted: ${error.message}.`);
  const versions = await call("GET", "models").catch(fail);
  if (!versions) return;
  const taught = versions.models.filter((model) => model.jobs?.includes(job.id)).length;
  const answers = `the answers about ${count(job.answers, "document")}`;
  const erasing = `Erase ${answers}${taught ? `, and ${count(taught, "version")} of the model` : ""}.`;
  const keeping =
    `Keep ${answers}, with their texts, so that the model goes on learning from them. ` +
    (taught ? "The versions that learned from the file also keep its other texts." : "");

  const alsoVersions = taught > 0 && ` It erases ${count(taught, "version")} of the model, made from undone answers.`;
  let choice = h("p", {}, "It has no answers, so none goes with it.", alsoVersions);
  if (isDeleted) choice = h("p", {}, erasing);
  else if (job.answers) {
    choice = [
      tickBox("radio", { name: "forget", value: "false", checked: true }, keeping),
      tickBox("radio", { name: "forget", value: "true" }, erasing),
    ];
  }

  async function submit(data) {
    await call("DELETE", `jobs/${job.id}?forget=${data.get("forget") ?? isDeleted}`).catch(fail);
    refreshNow();
  }
  openForm(
    isDeleted ? `Erase what is left of ${job.name}?` : `Delete ${job.name}?`,
    submit,
    choice,
    h("p.quiet", {}, isDeleted ? "This cannot be undone." : "The file cannot be exported afterwards."),
    h("div.tools", {}, cancelButton(), h("button.primary", {}, isDeleted ? "Erase" : "Delete the file")),
  );
}

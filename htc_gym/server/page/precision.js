// Asking how often the filed labels must be right.
import { call } from "./api.js";
import { cancelButton, h, openForm, refreshNow, rounded } from "./dom.js";
import { reportFailure } from "./failures.js";

const LOWEST_PERCENT = 10;
const ADVICE =
  "The more you ask, the more documents wait for review. Those that someone has worked on stay as they are.";

/** A field for a precision in %. A form that has it cannot be sent with a share, such as 0.95. */
export function precisionInput(precision) {
  function oninput() {
    const value = input.valueAsNumber;
    const meant = value > 0 && value < 1 ? rounded(100 * value, 4) : 95;
    const isSound = value >= LOWEST_PERCENT && value < 100;
    const problem = `Give a percentage from ${LOWEST_PERCENT} to under 100. For ${meant}%, type ${meant}.`;
    input.setCustomValidity(isSound ? "" : problem);
  }
  const value = rounded(100 * precision, 4);
  const input = h("input", { type: "number", name: "precision", step: "any", required: true, value, oninput });
  return input;
}

export const precisionIn = (input) => rounded(input.valueAsNumber / 100, 6);

export async function setPrecision(jobId, precision) {
  await call("PATCH", `jobs/${jobId}`, { precision }).catch((error) => reportFailure(`Not done: ${error.message}.`));
  refreshNow();
}

export function askForPrecision(jobId, currentPrecision) {
  const input = precisionInput(currentPrecision);
  openForm(
    "How often must filed labels be right?",
    () => setPrecision(jobId, precisionIn(input)),
    h("p.quiet", {}, ADVICE),
    h("label", {}, "Precision, in %", input),
    h("div.tools", {}, h("button.primary", {}, "Sort again"), cancelButton()),
  );
  input.select();
}

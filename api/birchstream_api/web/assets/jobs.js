// The list of jobs.

import { byId, element, fill } from "./dom.js";
import { amount, clock, number } from "./wording.js";

const MOST_JOBS = 50;

export function drawJobs({ jobs, enabled }) {
  byId("job-panel").hidden = byId("to-jobs").hidden = !enabled;
  const isOpen = (job) => Number(job.finished === null);
  const shown = jobs
    .toReversed()
    .sort((a, b) => isOpen(b) - isOpen(a))
    .slice(0, MOST_JOBS);
  const how = ["None yet. ", element("code", "POST /jobs"), " clusters files in the server's folder."];
  fill(byId("jobs-note"), jobs.length ? "Unfinished jobs first, then the latest." : how);
  const open = jobs.filter(isOpen).length;
  fill(byId("to-jobs"), "Jobs", element("span.note", open ? `${open} under way` : String(jobs.length)));
  fill(byId("jobs"), shown.map(jobLine));
}

function jobLine(job) {
  const target = job.stream ? `stream ${job.stream}` : job.options.output;
  const input = job.input.join(", ");
  const canCancel = job.finished === null && !job.cancel_requested;
  return element(
    "li.job",
    element(`span.state.${job.state}`, job.state),
    element(
      "div",
      element("span.name", { title: input }, input),
      element("span.note", clock(job.created), target ? ` · into ${target}` : null),
    ),
    element("div.progress", progressOf(job)),
    canCancel && element("button", { "data-cancel": job.id }, "Cancel"),
  );
}

function progressOf({ state, error, progress: { stage, done, total }, started, finished, cancel_requested }) {
  const note = (text) => element("span.note", text);
  if (state === "failed") return note(error);
  if (state === "done") return note(`Took ${number(finished - started)} s`);
  if (state !== "running") return null;
  const count = total ? `: ${amount(done)} of ${amount(total)}` : done ? `: ${amount(done)}` : "";
  const filled = total ? Math.round((100 * done) / total) : 0;
  const meter = { role: "progressbar", "aria-label": stage, "aria-valuenow": total ? filled : null };
  return [
    note(cancel_requested ? "Cancelling" : stage + count),
    element("span.bar", { ...meter, style: `--filled: ${filled}%` }),
  ];
}

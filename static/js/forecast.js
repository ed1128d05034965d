// The planner's answer for a waiting job, in words: who is in its way, a time, and what would help.
import { h } from "./dom.js";
import { clockTime, counted } from "./format.js";

const NO_ESTIMATE =
  "There is no estimate: it is too far back in the queue, or waits for something with no known end.";

// Room is not what these wait for, so there is neither a place in the queue nor an estimate.
const WAYS_OUT = {
  held: "It waits until it is released.",
  dependency: "It gets an estimate once its dependencies are met.",
  dependency_never: "To let it start, change its dependency, or submit the other job again and have that take over its dependants.",
  begin_time: "It gets an estimate from then on.",
  cannot_run: "Change what it asks for, or ask an admin.",
};

/** A dry run's answer, as a notice's tone and its words. */
export function verdictOn(answer) {
  const { starts_now, placements, reason, jobs_ahead } = answer;
  if (starts_now) {
    const nodes = [...new Set(placements.map(({ node }) => node))];
    return ["good", `Starts now on ${nodes.length > 6 ? counted(nodes.length, "node") : nodes.join(", ")}.`];
  }
  const place = jobs_ahead ? `, behind ${counted(jobs_ahead, "job")}` : ", first in the queue";
  return ["warn", `Would wait${reason.code in WAYS_OUT ? "" : place}. ${reason.text}\n`, outlook(answer)];
}

export function outlook({ reason, running_in_the_way, waiting_ahead, estimated_start, estimated_by, suggestion, labels }) {
  const helped = suggestion?.estimated_start;
  const noEstimate = `${WAYS_OUT[reason.code] ?? NO_ESTIMATE} `;
  return [
    ...jobs(running_in_the_way, labels, "has to end first. ", "have to end first. "),
    ...jobs(waiting_ahead, labels, "is ahead of it. ", "are ahead of it. "),
    estimated_start ? h("b", {}, `${estimated_by === "slurm" ? "Slurm expects it" : "Expected"} about ${clockTime(estimated_start)}. `) : noEstimate,
    suggestion && `With ${suggestion.change} it would start ${helped ? `about ${clockTime(helped)}` : "now"}.`,
  ];
}

function jobs(ids, labels, one, several) {
  const links = ids.flatMap((id, at) => [
    at === 0 ? "" : at === ids.length - 1 ? " and " : ", ",
    h("a", { href: `/jobs/${id}/` }, labels[id] ?? String(id)),
  ]);
  if (ids.length === 0) return [];
  return ids.length === 1 ? ["Job ", ...links, ` ${one}`] : ["Jobs ", ...links, ` ${several}`];
}

// The planner's answer for a waiting job, in words: who is in its way, a time, and what would help.
import { h } from "./dom.js";
import { clockTime } from "./format.js";

const NO_ESTIMATE =
  "There is no estimate: it is too far back in the queue, or waits for something with no known end. ";

export function outlook({ running_in_the_way, waiting_ahead, estimated_start, estimated_by, suggestion, labels }) {
  const helped = suggestion?.estimated_start;
  return [
    ...jobs(running_in_the_way, labels, "has to end first. ", "have to end first. "),
    ...jobs(waiting_ahead, labels, "is ahead of it. ", "are ahead of it. "),
    estimated_start ? h("b", {}, `${estimated_by === "slurm" ? "Slurm expects it" : "Expected"} about ${clockTime(estimated_start)}. `) : NO_ESTIMATE,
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

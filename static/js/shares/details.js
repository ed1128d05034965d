// The picked entry's description, coordinators, default account and limits.
import { api } from "../api.js";
import { byId, fill, h, latestOnly, throttled } from "../dom.js";
import { percent } from "../format.js";
import { subscribe } from "../live.js";
import { attempt } from "./draft.js";
import { model, on, viewer } from "./model.js";

const REFRESH_MS = 2000;

async function fetchDetails() {
  const entry = model.entries.get(model.picked);
  return entry?.id > 0 ? { entry, ...(await api("GET", `associations/${entry.id}/`)) } : null;
}

function show(answer) {
  byId("details").hidden = !answer;
  if (!answer) return;
  const { entry, account, user, partition, description, organization, coordinators, options, limits } = answer;
  const facts = [
    ["Description", description],
    ["Organization", organization],
    ["Coordinators", coordinators.join(", ")],
    ["Default account", user && defaultAccount(entry)],
    ["Only on partition", partition],
    ...Object.entries(options).filter(([name]) => !limits.some(({ option }) => option === name)),
  ].filter(([, value]) => value);
  byId("details-title").textContent = user ? `${user} in ${account}` : `About ${account}`;
  byId("facts").hidden = facts.length === 0;
  fill(byId("facts"), facts.flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
  fill(byId("limits"), limits.map(limitItem), limits.length === 0 && h("li", { className: "muted" }, "No limits."));
}

function defaultAccount(entry) {
  const marked = [...model.entries.values()].find(({ name, isDefault }) => isDefault && name === entry.name) ?? entry;
  const mayChoose = marked.above !== entry.above && (viewer.isAdmin || entry.name === viewer.name);
  const choose = () => attempt(() => api("PATCH", `associations/${entry.id}/`, { is_default: true }));
  const button = h("button", { id: "make-default", className: "quiet", onclick: choose }, `Make it ${entry.above.name} now`);
  return [marked.above.name, ...(mayChoose ? [" · ", button] : [])];
}

function limitItem({ option, owner, text, fraction }) {
  const bar = fraction !== null && h("span", { className: "bar push" }, h("i", { className: "used", style: `width: ${percent(fraction)}` }));
  return h("li", { className: "line" }, h("b", {}, text), h("span", { className: "muted" }, `${option} of ${owner}`), bar);
}

const describe = latestOnly(fetchDetails, show, (error) =>
  fill(byId("limits"), h("li", { className: "notice bad" }, error.message)),
);
on("pick tree", throttled(describe, 250));
subscribe("jobs", throttled(describe, REFRESH_MS));

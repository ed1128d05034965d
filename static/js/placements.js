// One cell per GPU. A push repaints only the nodes whose holders have changed.
import { byId, fill, h, param, setParams } from "./dom.js";
import { counted, number, percent } from "./format.js";
import { subscribe } from "./live.js";

const WHOLE_GPU = 1000;
const DENSE_ABOVE_NODES = 200;
const JOBS_LISTED = 8;
const PALETTE = [
  ...["#3f83d8", "#ef8f2f", "#35a56b", "#d9534f", "#9668d6", "#2bb8c4"],
  ...["#e57fbb", "#c9b32c", "#97684a", "#8fb7ee", "#9bcf6b", "#7d8894"],
];

const map = byId("map");
const tooltip = byId("tooltip");
const colours = new Map();
const views = new Map();
let state = { nodes: {}, jobs: {} };
let drawnLayout = "";
let pickedJob = param("job");

const byName = new Intl.Collator("en", { numeric: true }).compare;
const grouped = (items, key) => [...Map.groupBy(items, key)].sort(([a], [b]) => byName(a, b));

function colourOf(account) {
  if (!colours.has(account)) colours.set(account, PALETTE[colours.size % PALETTE.length]);
  return colours.get(account);
}

function layOut() {
  const nodes = Object.entries(state.nodes);
  const layout = JSON.stringify(nodes.map(([name, n]) => [name, n.domain, n.rack, n.gpus, n.is_simulated]));
  if (layout === drawnLayout) return;
  drawnLayout = layout;
  views.clear();
  map.classList.toggle("dense", nodes.length > DENSE_ABOVE_NODES);
  byId("no-nodes").hidden = nodes.length > 0;
  const gpusIn = ([, members]) => members.reduce((sum, [, node]) => sum + node.gpus.length, 0);
  const domains = grouped(nodes, ([, node]) => node.domain).sort((a, b) => gpusIn(b) - gpusIn(a));
  fill(map, domains.map(domainCard));
}

function domainCard([domain, nodes]) {
  const isSimulated = nodes.every(([, node]) => node.is_simulated);
  return h(
    "section",
    { className: "card" },
    h("h2", {}, domain || "No domain", " ", isSimulated && h("span", { className: "tag" }, "simulated")),
    h("div", { className: "racks" }, grouped(nodes, ([, node]) => node.rack).map(rackColumn)),
  );
}

function rackColumn([rack, nodes]) {
  const models = new Set(nodes.flatMap(([, node]) => node.gpus).filter(Boolean));
  nodes.sort(([a, one], [b, other]) => other.gpus.length - one.gpus.length || byName(a, b));
  return h(
    "div",
    {},
    h("h3", {}, [rack || "no rack", ...models].join(" · ")),
    h("div", { className: "nodes", style: `--bays: ${nodes[0][1].gpus.length || 1}` }, nodes.map(nodeRow)),
  );
}

function nodeRow([name, node]) {
  const cells = node.gpus.map(() => h("i"));
  const note = h("small");
  const element = h("div", { className: `node${cells.length ? "" : " gpuless"}` }, h("span", {}, name), cells, note);
  element.dataset.node = name;
  views.set(name, { element, cells, note, holders: [], painted: "" });
  return element;
}

function matchingJobs() {
  const text = byId("find").value.trim().toLowerCase();
  if (!text) return pickedJob ? new Set([pickedJob]) : null;
  const matches = ([id, [name, user, account, tasks]]) =>
    id === text ||
    [name, user, account].some((word) => word.toLowerCase().includes(text)) ||
    tasks.some(([node]) => node.toLowerCase() === text);
  return new Set(Object.entries(state.jobs).filter(matches).map(([id]) => id));
}

function paint() {
  const picked = matchingJobs();
  const heldBy = new Map();
  for (const view of views.values()) view.holders = view.cells.map(() => []);
  for (const [id, [, , account, tasks]] of Object.entries(state.jobs)) {
    for (const [node, bays, milli] of tasks) {
      for (const bay of bays) views.get(node)?.holders[bay]?.push([id, milli, picked?.has(id)]);
      heldBy.set(account, (heldBy.get(account) ?? 0) + (bays.length * milli) / WHOLE_GPU);
    }
  }
  showSummary(heldBy);
  for (const [name, view] of views) paintNode(view, state.nodes[name]);
  map.classList.toggle("picking", picked !== null);
  showPicked(picked);
}

function paintNode(view, node) {
  const isPinned = node.withheld_for.some((id) => id in state.jobs);
  const look = JSON.stringify([view.holders, node, isPinned]);
  if (look === view.painted) return;
  view.painted = look;
  view.element.classList.toggle("unavailable", node.state !== "up");
  view.element.classList.toggle("withheld", node.withheld_for.length > 0);
  view.note.textContent = [
    view.cells.length === 0 && `${node.cpus - node.free_cpus} of ${node.cpus} cores`,
    node.withheld_for.length > 0 && (isPinned ? "pinned" : "withheld"),
    node.state !== "up" && `${node.state} ${node.reason}`.trim(),
  ].filter(Boolean).join(", ");
  view.holders.forEach((holders, bay) => {
    let top = 0;
    const bands = holders.map(([id, milli]) => `${colourOf(state.jobs[id][2])} 0 ${(top += milli / 10)}%`);
    const cell = view.cells[bay];
    cell.style.setProperty("--held", top ? `linear-gradient(to top, ${bands}, transparent 0)` : null);
    cell.classList.toggle("stranded", node.stranded[bay] > 0);
    cell.classList.toggle("held", top > 0);
    for (const mark of ["idle", "outsider"]) cell.classList.toggle(mark, node.notes[bay]?.[0] === mark);
    cell.classList.toggle("picked", holders.some(([, , isPicked]) => isPicked));
  });
}

function showSummary(heldBy) {
  const gpus = Object.values(state.nodes).reduce((sum, node) => sum + node.gpus.length, 0);
  const held = [...heldBy.values()].reduce((sum, part) => sum + part, 0);
  const jobs = counted(Object.keys(state.jobs).length, "job");
  byId("summary").textContent =
    `${number(held, 1)} of ${counted(gpus, "GPU")} held (${percent(held / (gpus || 1))}) by ${jobs}`;
  const stranded = Object.values(state.nodes).flatMap((node) => node.stranded).reduce((sum, milli) => sum + milli, 0);
  byId("stranded").textContent = `stranded ${number(stranded / WHOLE_GPU, 1)}`;
  const largest = [...heldBy].filter(([, held]) => held).sort(([, a], [, b]) => b - a).slice(0, 12);
  const key = ([account, held]) =>
    h("span", { className: "key" }, h("i", { style: `background: ${colourOf(account)}` }), `${account} ${number(held, 1)}`);
  fill(byId("accounts"), largest.sort(([a], [b]) => byName(a, b)).map(key));
}

function showPicked(picked) {
  byId("picked").hidden = picked === null;
  const ids = [...(picked ?? [])].filter((id) => id in state.jobs);
  const item = (id) => {
    const [name, user, account, tasks] = state.jobs[id];
    const nodes = [...new Set(tasks.map(([node]) => node))].join(", ");
    const link = h("a", { id: `picked-${id}`, href: `/jobs/${id}/` }, `Job ${id}: ${name}`);
    return h("li", {}, link, h("span", { className: "muted" }, ` ${user} in ${account}, on ${nodes}`));
  };
  const rest = ids.length - JOBS_LISTED;
  fill(
    byId("picked"),
    h("ul", { className: "list" }, ids.slice(0, JOBS_LISTED).map(item)),
    rest > 0 && h("p", { className: "muted" }, `and ${number(rest)} more`),
    ids.length === 0 && h("p", { className: "muted" }, "No such job is running."),
  );
}

function under(target) {
  const name = target.closest(".node")?.dataset.node;
  const bay = views.get(name)?.cells.indexOf(target) ?? -1;
  return { name, bay, holders: views.get(name)?.holders[bay] ?? [] };
}

function describe({ name, bay, holders }) {
  const node = state.nodes[name];
  const jobs = holders.map(([id, milli]) => {
    const [job, user, account] = state.jobs[id];
    return `Job ${id}: ${job}, ${user} in ${account}${milli < WHOLE_GPU ? `, ${milli / 10}%` : ""}`;
  });
  return [
    `${name}${bay < 0 ? "" : `, ${node.gpus[bay] || "GPU"}`}: ${node.state}, ${node.free_cpus} of ${node.cpus} cores free`,
    ...jobs,
    node.notes[bay]?.[1] ?? (jobs.length === 0 && bay >= 0 && "Free"),
    node.stranded[bay] && `${node.stranded[bay] / 10}% is stranded: none of the usual tasks fits it`,
    node.withheld_for.length && `Withheld for pinned job ${node.withheld_for.slice(0, JOBS_LISTED).join(", ")}`,
  ].filter(Boolean).join("\n");
}

map.onpointermove = ({ target, clientX, clientY }) => {
  const spot = under(target);
  tooltip.hidden = spot.name === undefined;
  if (tooltip.hidden) return;
  tooltip.textContent = describe(spot);
  const left = Math.max(0, Math.min(clientX + 12, innerWidth - 360));
  const top = clientY > innerHeight - 140 ? clientY - 12 - tooltip.offsetHeight : clientY + 16;
  Object.assign(tooltip.style, { left: `${left}px`, top: `${top}px` });
};
map.onpointerleave = () => (tooltip.hidden = true);
map.onclick = ({ target }) => {
  // On a shared GPU, each click picks the next of its jobs.
  const ids = under(target).holders.map(([id]) => id);
  pickedJob = ids[ids.indexOf(pickedJob) + 1] ?? null;
  byId("find").value = "";
  setParams({ job: pickedJob, q: null });
  paint();
};
byId("find").value = param("q") ?? "";
byId("find").oninput = ({ target }) => {
  pickedJob = null;
  setParams({ q: target.value, job: null });
  paint();
};

subscribe("placements", (latest) => {
  state = latest;
  layOut();
  paint();
});

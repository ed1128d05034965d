// The tree's rows. Only those in view exist, and each is updated in place.
import { byId, h, param, setParams } from "../dom.js";
import { levelFs, percent } from "../format.js";
import { openTool } from "./dialog.js";
import { attempt, edit } from "./draft.js";
import { ancestors, childrenOf, mayAddUnder, mayEdit, model, on, pick, standingOf, viewer } from "./model.js";
import { choose } from "./why.js";

const ROW_PX = 24;
const LETTERS_KEPT = 8;
const SPARE_ROWS = 15;
const OPEN_UP_TO_ENTRIES = 500;

const tree = byId("tree");
const body = tree.querySelector(".rows");
const search = Object.assign(byId("search"), { value: param("q") ?? "" });
const folds = new Map();
const elements = new Map();
let listed = [];
let opensAll = null;
let dragged = null;

const isOpen = (entry) => folds.get(entry.id) ?? (opensAll || entry === model.root);
const entryAt = (target) => model.entries.get(Number(target.closest("[data-id]")?.dataset.id));

function list() {
  const text = search.value.trim().toLowerCase();
  const leadsToMatch = new Set();
  const matches = (entry) => entry.name.toLowerCase().includes(text);
  for (const entry of text ? model.entries.values() : []) {
    for (let step = matches(entry) && entry; step && !leadsToMatch.has(step); step = step.above) {
      leadsToMatch.add(step);
    }
  }
  listed = [];
  const stack = [model.root];
  while (stack.length) {
    const entry = stack.pop();
    listed.push(entry);
    const isWhole = !text || matches(entry) ? isOpen(entry) : false;
    const shown = isWhole || text ? childrenOf(entry) : [];
    for (const child of shown.toReversed()) if (isWhole || leadsToMatch.has(child)) stack.push(child);
  }
  body.style.height = `${listed.length * ROW_PX}px`;
  tree.ariaRowCount = listed.length + 1;
  render();
}

function render() {
  const first = Math.max(0, Math.floor(tree.scrollTop / ROW_PX) - SPARE_ROWS);
  const inView = listed.slice(first, first + Math.ceil(tree.clientHeight / ROW_PX) + 2 * SPARE_ROWS);
  const wanted = new Set(inView.map(({ id }) => id));
  for (const [id, element] of elements) {
    if (!wanted.has(id) && elements.delete(id)) element.remove();
  }
  inView.forEach((entry, at) => {
    if (!elements.has(entry.id)) elements.set(entry.id, body.appendChild(newRow(entry.id)));
    update(elements.get(entry.id), entry, first + at);
  });
  if (elements.has(model.picked)) tree.setAttribute("aria-activedescendant", `entry-${model.picked}`);
  else tree.removeAttribute("aria-activedescendant");
}

function newRow(id) {
  const cell = (className, ...children) => h("span", { className, role: "gridcell" }, ...children);
  const row = h(
    "div",
    { id: `entry-${id}`, className: "entry", role: "row" },
    cell("name", h("span", { className: "fold" }), h("span", { className: "start" }), h("span", { className: "end" }), h("small", { className: "tag" })),
    cell("shares", h("input", { tabIndex: -1, autocomplete: "off" })),
    cell("part number muted"),
    cell("pair", h("i", { className: "share" }), h("i", { className: "usage" })),
    cell("level number"),
    cell("place number"),
    cell("movement"),
  );
  row.dataset.id = id;
  return row;
}

function update(row, entry, index) {
  const [name, shares, part, pair, level, place, movement] = row.children;
  const standing = standingOf(entry);
  row.style.top = `${index * ROW_PX}px`;
  row.style.setProperty("--depth", entry.depth);
  row.ariaLevel = entry.depth + 1;
  row.ariaRowIndex = index + 2;
  row.ariaExpanded = entry.isUser ? null : listed[index + 1]?.above === entry;
  row.ariaSelected = entry.id === model.picked || entry.id === model.versus;
  row.classList.toggle("drafted", entry.isDrafted);
  row.classList.toggle("own", viewer.own.includes(entry.id));
  name.draggable = mayEdit(entry);
  showName(name, entry);

  const input = shares.firstChild;
  input.disabled = !mayEdit(entry);
  input.ariaLabel = `Shares of ${entry.name}`;
  const isBeingEdited = input === document.activeElement;
  if (!isBeingEdited) input.value = input.defaultValue = entry.above ? (entry.shares ?? "parent") : "";

  const competes = entry.above && entry.part !== null;
  part.textContent = competes ? percent(entry.part) : "";
  pair.style.visibility = entry.above ? "" : "hidden";
  pair.firstChild.style.width = percent(entry.part ?? 0);
  pair.lastChild.style.width = percent(standing.usage);
  pair.title = `${percent(entry.part ?? 0)} of the shares, ${percent(standing.usage)} of the usage`;
  level.textContent = competes && standing.levelFs !== undefined ? levelFs(standing.levelFs) : "";
  place.textContent = standing.place || "";
  const gained = standing.movement;
  movement.textContent = gained ? `${gained > 0 ? "▲" : "▼"}${Math.abs(gained)}` : "";
  movement.className = `movement ${gained > 0 ? "up" : "down"}`;
}

/** A long name is cut in the middle, since siblings' names mostly differ at the end. */
function showName(cell, { name, partition, hasLimits, isDefault }) {
  const [, start, end, tag] = cell.children;
  const letters = [...(partition ? `${name} (${partition})` : name)];
  const cut = letters.length > 2 * LETTERS_KEPT ? -LETTERS_KEPT : letters.length;
  start.textContent = letters.slice(0, cut).join("");
  end.textContent = letters.slice(cut).join("");
  cell.title = letters.join("");
  tag.textContent = [isDefault && "default", hasLimits && "limits"].filter(Boolean).join(", ");
}

function fold(entry, open) {
  folds.set(entry.id, open);
  list();
}

function reveal() {
  const entry = model.entries.get(model.versus ?? model.picked);
  if (!entry) return render();
  if (!listed.includes(entry)) {
    for (const above of ancestors(entry)) folds.set(above.id, true);
    list();
  }
  const top = listed.indexOf(entry) * ROW_PX;
  tree.scrollTop = Math.min(top, Math.max(tree.scrollTop, top + 3 * ROW_PX - tree.clientHeight));
  render();
}

on("tree", () => {
  const isFirst = opensAll === null;
  opensAll ??= model.entries.size <= OPEN_UP_TO_ENTRIES;
  list();
  if (isFirst) reveal();
});
on("ranks", render);
on("pick", reveal);
tree.onscroll = render;
addEventListener("resize", render);

search.oninput = () => {
  setParams({ q: search.value });
  tree.scrollTop = 0;
  list();
};
byId("collapse").onclick = ({ target }) => {
  opensAll = target.textContent === "Expand";
  target.textContent = opensAll ? "Collapse" : "Expand";
  folds.clear();
  list();
};

body.onclick = ({ target }) => {
  const entry = entryAt(target);
  if (!entry) return;
  if (target.matches(".fold") && !entry.isUser) fold(entry, !isOpen(entry));
  else choose(entry);
};
body.onchange = async ({ target }) => {
  const change = { action: "update", id: entryAt(target).id, shares: target.value };
  await attempt(() => edit(change));
  render();
};

tree.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input")) {
    if (event.key === "Escape") event.target.value = event.target.defaultValue;
    if (["Enter", "Escape"].includes(event.key)) tree.focus({ preventScroll: true });
    return;
  }
  const entry = model.entries.get(model.picked) ?? model.root;
  const go = (other) => other && pick(other.id);
  const keys = {
    ArrowDown: () => go(listed[listed.indexOf(entry) + 1]),
    ArrowUp: () => go(listed[listed.indexOf(entry) - 1]),
    Home: () => go(listed[0]),
    End: () => go(listed.at(-1)),
    ArrowRight: () => fold(entry, true),
    ArrowLeft: () => (!entry.isUser && isOpen(entry) ? fold(entry, false) : go(entry.above)),
    Enter: () => elements.get(entry.id)?.querySelector("input:enabled")?.select(),
    " ": () => choose(entry),
    F2: () => openTool("edit"),
    m: () => openTool("move"),
    M: () => openTool("move"),
    Delete: () => openTool("remove"),
  };
  if (!Object.hasOwn(keys, event.key)) return;
  event.preventDefault();
  keys[event.key]();
};

function dropTarget(event) {
  const over = entryAt(event.target);
  const account = over?.isUser ? over.above : over;
  return dragged && account && account.id !== dragged.id && mayAddUnder(account) ? account : null;
}

function markTarget(account) {
  for (const [id, row] of elements) row.classList.toggle("target", id === account?.id);
}

body.ondragstart = (event) => {
  dragged = event.target.matches?.(".name") ? entryAt(event.target) : null;
  if (dragged) event.dataTransfer.setData("text/plain", dragged.name);
};
body.ondragover = (event) => {
  const account = dropTarget(event);
  if (account) event.preventDefault();
  markTarget(account);
};
body.ondragend = () => {
  dragged = null;
  markTarget(null);
};
body.ondrop = (event) => {
  event.preventDefault();
  const [account, id] = [dropTarget(event), dragged?.id];
  if (account) attempt(() => edit({ action: "update", id, parent: account.name }).then(() => pick(id)));
};

// Each box is as large as its share of the cluster, and coloured by usage against that share.
import { colour, draw, plain } from "../charts.js";
import { byId, throttled } from "../dom.js";
import { percent } from "../format.js";
import { ancestors, model, on, pick, standingOf } from "./model.js";

const MAX_BOXES = 300;
const MAX_LEVELS = 3;
const chart = byId("icicle");

function contenders(account) {
  const found = [...account.children];
  for (const entry of found) if (entry.shares === null) found.push(...entry.children);
  return found.filter(({ part }) => part > 0).sort((a, b) => b.part - a.part);
}

// The whole tree if its boxes can be drawn; otherwise the part around the picked entry.
function topEntry() {
  const picked = model.entries.get(model.picked);
  if (!picked || model.entries.size <= MAX_BOXES && picked.depth <= MAX_LEVELS) return model.root;
  return [picked, ...ancestors(picked)].find((entry) => !entry.isUser && entry.shares !== null);
}

function boxes() {
  const all = [{ entry: topEntry(), parent: "", value: 1, level: 0 }];
  for (const { entry, value, level } of all) {
    const room = MAX_BOXES - all.length;
    const children = level < MAX_LEVELS && room > 0 ? contenders(entry) : [];
    if (level > 0 && children.length > room) continue;
    for (const child of children.slice(0, room)) {
      // Plotly refuses children whose sum rounds to more than their parent.
      all.push({ entry: child, parent: String(entry.id), value: value * child.part * (1 - 1e-9), level: level + 1 });
    }
  }
  return all;
}

function figure() {
  const shown = boxes();
  const heat = ({ entry }) => {
    if (!entry.above) return 0;
    return Math.max(-2, Math.min(2, Math.log2(standingOf(entry).usage / entry.part)));
  };
  const hover = ({ entry }) =>
    entry.above
      ? `${plain(entry.name)}<br>${percent(entry.part)} of the shares and ${percent(standingOf(entry).usage)} of the usage in ${plain(entry.arena.name)}`
      : plain(entry.name);
  const trace = {
    type: "icicle",
    ids: shown.map(({ entry }) => String(entry.id)),
    parents: shown.map(({ parent }) => parent),
    values: shown.map(({ value }) => value),
    text: shown.map(({ entry }) => plain(entry.name)),
    labels: shown.map(({ entry }) => String(entry.id)),
    hovertext: shown.map(hover),
    textinfo: "text",
    hoverinfo: "text",
    branchvalues: "total",
    marker: {
      colors: shown.map(heat),
      colorscale: [[0, colour("blue")], [0.5, colour("sunk")], [1, colour("red")]],
      cmin: -2,
      cmax: 2,
      line: { color: colour("card"), width: 1 },
    },
    leaf: { opacity: 1 },
  };
  return { traces: [trace], layout: { hovermode: "closest", uniformtext: { minsize: 9, mode: "hide" } } };
}

function pickBox({ points: [{ id }] }) {
  const isTop = Number(id) === topEntry().id;
  pick(isTop ? (topEntry().above ?? model.root).id : Number(id));
  return false;
}

async function show() {
  await draw(chart, figure);
  chart.removeAllListeners("plotly_icicleclick");
  chart.on("plotly_icicleclick", pickBox);
}

on("tree ranks pick", throttled(show, 500));

// Who changed what and when, with a way back.
import { api } from "../api.js";
import { byId, fill, h } from "../dom.js";
import { number, showTimes } from "../format.js";
import { subscribe } from "../live.js";
import { attempt } from "./draft.js";
import { viewer } from "./model.js";

const PAGE = 20;
const LINES_SHOWN = 4;
const mayRevert = viewer.isAdmin || viewer.coordinates.length > 0;
let edits = [];

async function load(offset) {
  const { results, count } = await api("GET", `share-edits/?ordering=-id&limit=${PAGE}&offset=${offset}`);
  const byKey = new Map([...edits, ...results].map((edit) => [edit.id, edit]));
  edits = [...byKey.values()].sort((a, b) => b.id - a.id);
  byId("older").hidden = edits.length >= count;
  fill(byId("edits"), edits.map(item), count === 0 && h("li", { className: "muted" }, "No edits yet."));
  showTimes();
}

function item({ id, at, actor, note, size, lines }) {
  const button = h("button", { id: `revert-${id}`, className: "quiet push", onclick: () => attempt(() => revert(id)) }, "Revert");
  const who = `Edit ${id} by ${actor ?? "a command on the server"},`;
  return h(
    "li",
    {},
    h("div", { className: "line muted" }, h("span", {}, who, " ", h("time", { dateTime: at }), ". ", note), mayRevert && button),
    lines.slice(0, LINES_SHOWN).map((line) => h("div", {}, line)),
    size > LINES_SHOWN && h("div", { className: "muted", title: lines.join("\n") }, `and ${number(size - LINES_SHOWN)} more`),
  );
}

async function revert(id) {
  const send = (overwrite) => api("POST", `share-edits/${id}/revert/`, { overwrite });
  if (!confirm(`Revert edit ${id} now?`)) return;
  try {
    await send(false);
  } catch (error) {
    if (error.status !== 409) throw error;
    if (confirm(`${error.message}\n\nRevert it all the same?`)) await send(true);
  }
}

byId("older").onclick = () => attempt(() => load(edits.length));
subscribe("tree", () => load(0));

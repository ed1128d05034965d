// Who changed what and when, with a way back.
import { api, make } from "../api.js";
import { byId, fill, h } from "../dom.js";
import { number, showTimes } from "../format.js";
import { subscribe } from "../live.js";
import { attempt } from "./draft.js";

const PAGE = 20;
const LINES_SHOWN = 4;
const LINES_CONFIRMED = 20;
const allLines = new Map();
let edits = [];
let total = 0;

async function load(offset, limit) {
  const { results, count } = await api("GET", `share-edits/?ordering=-id&limit=${limit}&offset=${offset}`);
  const byKey = new Map([...edits, ...results].map((edit) => [edit.id, edit]));
  edits = [...byKey.values()].sort((a, b) => b.id - a.id);
  total = count;
  render();
}

function render() {
  byId("older").hidden = edits.length >= total;
  fill(byId("edits"), edits.map(item), total === 0 && h("li", { className: "muted" }, "No edits yet."));
  showTimes();
}

function item({ id, at, actor, note, size, lines, may_revert }) {
  const button = (name, className, action, label) =>
    h("button", { id: `${name}-${id}`, className, onclick: () => attempt(() => action(id)) }, label);
  const who = `Edit ${id} by ${actor ?? "a command on the server"},`;
  const shown = allLines.get(id) ?? lines.slice(0, LINES_SHOWN);
  return h(
    "li",
    {},
    h(
      "div",
      { className: "line muted" },
      h("span", {}, who, " ", h("time", { dateTime: at }), ". ", note),
      may_revert && button("revert", "quiet push", revert, "Revert"),
    ),
    h("div", { className: "lines" }, shown.join("\n")),
    size > shown.length && button("unfold", "quiet", unfold, `Show ${number(size - shown.length)} more`),
  );
}

async function unfold(id) {
  allLines.set(id, (await api("GET", `share-edits/${id}/`)).lines);
  render();
}

async function revert(id) {
  const send = (overwrite) => make(`share-edits/${id}/revert/`, { overwrite });
  await unfold(id);
  const lines = allLines.get(id);
  const rest = lines.length > LINES_CONFIRMED ? [`and ${number(lines.length - LINES_CONFIRMED)} more, which History now lists`] : [];
  if (!confirm([`Revert edit ${id} now? That undoes:\n`, ...lines.slice(0, LINES_CONFIRMED), ...rest].join("\n"))) return;
  try {
    await send(false);
  } catch (error) {
    if (error.status !== 409) throw error;
    if (confirm(`${error.message}\n\nRevert it all the same?`)) await send(true);
  }
}

byId("older").onclick = () => attempt(() => load(edits.length, PAGE));
// All that are listed are read again, since what the viewer may revert follows the tree.
subscribe("tree", () => load(0, Math.max(PAGE, edits.length)));

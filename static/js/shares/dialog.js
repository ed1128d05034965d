// The toolbar, and the one form behind adding, editing and moving.
import { api } from "../api.js";
import { byId, fill, h } from "../dom.js";
import { attempt, draftedEntry, edit } from "./draft.js";
import { mayAddUnder, mayEdit, model, on, pick, viewer } from "./model.js";

const SUGGESTIONS = 2000;
const FIELD_WORDS = { options: "limits" };
const dialog = byId("dialog");
const form = dialog.querySelector("form");
const problem = form.querySelector(".notice");

const typedValues = () => Object.fromEntries(new FormData(form));
const pickedEntry = () => model.entries.get(model.picked) ?? model.root;
const accountOf = (entry) => (entry.isUser ? entry.above : entry);

const TOOLS = {
  account: { isOpenTo: (entry) => mayAddUnder(accountOf(entry)), run: (entry) => add("account", entry) },
  user: { isOpenTo: (entry) => mayAddUnder(accountOf(entry)), run: (entry) => add("user", entry) },
  edit: { isOpenTo: (entry) => viewer.isAdmin || mayEdit(entry), run: editDetails },
  move: { isOpenTo: mayEdit, run: move },
  remove: { isOpenTo: mayEdit, run: remove },
};

export function openTool(name) {
  const entry = pickedEntry();
  if (TOOLS[name].isOpenTo(entry)) attempt(() => TOOLS[name].run(entry));
}

function add(kind, entry) {
  const parent = accountOf(entry).name;
  const values = { name: "", shares: 1, [kind === "user" ? "partition" : "description"]: "" };
  ask(`Add ${kind === "user" ? "a user" : "an account"} under ${parent}`, values, async ({ name, ...rest }) => {
    const { changes } = await edit({ action: "add", parent, [kind]: name, ...rest });
    pick(changes.reduce((newest, { id }) => Math.min(newest, id), 0));
  });
}

/** The entry's details as the form shows them: as drafted, or else as stored at this moment. */
async function detailsOf({ id, isUser }) {
  const details = draftedEntry(id) ?? (await api("GET", `associations/${id}/`));
  const { name = details.user ?? details.account, partition, description, coordinators, options } = details;
  return {
    ...(isUser ? { name, partition: partition ?? "" } : { name, description, coordinators: coordinators.join(", ") }),
    ...(viewer.isAdmin && { options: Object.entries(options).map((pair) => pair.join("=")).join("\n") }),
  };
}

/** Only the fields that were changed in the form are sent, and not over a change made meanwhile. */
async function editDetails(entry) {
  let seen = await detailsOf(entry);
  ask(`Edit ${entry.name}`, seen, async (typed) => {
    const changed = Object.keys(typed).filter((field) => typed[field] !== opened[field]);
    const earlier = seen;
    seen = await detailsOf(entry);
    const overtaken = changed.filter((field) => seen[field] !== earlier[field]);
    if (overtaken.length) {
      const news = overtaken.map((field) => `${FIELD_WORDS[field] ?? field} to “${seen[field]}”`).join(" and ");
      throw new Error(`Someone has meanwhile changed the ${news}. Add to the draft again to replace that.`);
    }
    const fields = changed.map((field) => asSent(entry, field, typed[field]));
    if (fields.length) await edit({ action: "update", id: entry.id, ...Object.fromEntries(fields) });
  });
  // Read back from the form, whose one-line fields drop line breaks.
  const opened = typedValues();
}

function asSent({ isUser }, field, text) {
  if (field === "name") return [isUser ? "user" : "account", text];
  if (field === "coordinators") return [field, items(text, /[,;]/).flatMap(people)];
  return [field, field === "options" ? optionsIn(text) : text];
}

const items = (text, separator) => text.split(separator).map((item) => item.trim()).filter(Boolean);

/** Spaces separate names too, except within one that the tree already has. */
const people = (text) =>
  [...model.entries.values()].some(({ isUser, name }) => isUser && name === text) ? text : text.split(/\s+/);

/** An option on several lines is sent as one list, which the server refuses if it cannot be one. */
function optionsIn(text) {
  const options = new Map();
  for (const line of items(text, "\n")) {
    const [name, ...value] = line.split("=").map((part) => part.trim());
    options.set(name, [options.get(name), value.join("=")].filter(Boolean).join(","));
  }
  return Object.fromEntries(options);
}

function move({ id, name }) {
  const accounts = [...model.entries.values()].filter((entry) => !entry.isUser && mayAddUnder(entry));
  fill(byId("account-names"), accounts.slice(0, SUGGESTIONS).map(({ name }) => h("option", { value: name })));
  ask(`Move ${name}`, { parent: "" }, async ({ parent }) => {
    await edit({ action: "update", id, parent });
    pick(id);
  });
}

async function remove({ id, above }) {
  await edit({ action: "remove", id });
  pick(above.id);
}

/** Shows the fields that `values` has. A refusal keeps the form open, as it was typed. */
function ask(title, values, save) {
  byId("dialog-title").textContent = title;
  problem.textContent = "";
  for (const control of form.querySelectorAll("[name]")) {
    control.disabled = control.closest("label").hidden = !(control.name in values);
    control.value = values[control.name] ?? "";
  }
  form.onsubmit = async (event) => {
    event.preventDefault();
    try {
      await save(typedValues());
      dialog.close();
    } catch (error) {
      problem.textContent = error.message;
    }
  };
  dialog.showModal();
  form.querySelector("[name]:enabled").select();
}

form.querySelector("[data-close]").onclick = () => dialog.close();

const buttons = document.querySelectorAll("[data-tool]");
for (const button of buttons) button.onclick = () => openTool(button.dataset.tool);
on("tree pick", () => {
  for (const button of buttons) button.disabled = !TOOLS[button.dataset.tool].isOpenTo(pickedEntry());
});

// The toolbar, and the one form behind adding, editing and moving.
import { api } from "../api.js";
import { byId, fill, h } from "../dom.js";
import { attempt, draftedEntry, edit } from "./draft.js";
import { mayAddUnder, mayEdit, model, on, pick, viewer } from "./model.js";

const SUGGESTIONS = 2000;
const dialog = byId("dialog");
const form = dialog.querySelector("form");
const problem = form.querySelector(".notice");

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
    pick(changes.at(-1).id);
  });
}

async function editDetails({ id, name, isUser, partition }) {
  const { description, coordinators, options } = draftedEntry(id) ?? (await api("GET", `associations/${id}/`));
  const values = isUser ? { name, partition } : { name, description, coordinators: coordinators.join(", ") };
  if (viewer.isAdmin) values.options = Object.entries(options).map((pair) => pair.join("=")).join("\n");
  ask(`Edit ${name}`, values, ({ name, coordinators, options, ...rest }) =>
    edit({
      action: "update",
      id,
      [isUser ? "user" : "account"]: name,
      ...(!isUser && { coordinators: items(coordinators, ",") }),
      ...(viewer.isAdmin && { options: Object.fromEntries(items(options, "\n").map(option)) }),
      ...rest,
    }),
  );
}

const items = (text, separator) => text.split(separator).map((item) => item.trim()).filter(Boolean);

function option(line) {
  const [name, ...value] = line.split("=");
  return [name.trim(), value.join("=").trim()];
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
      await save(Object.fromEntries(new FormData(form)));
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

// The Job page's dialog for changing a job. It sends only the fields that were edited.

import { api } from "./api.js";
import { byId, fill, latestOnly, throttled } from "./dom.js";
import { verdictOn } from "./forecast.js";

const WHOLE_GPU = 1000;

const dialog = byId("change-dialog");
const form = dialog?.querySelector("form");
const save = byId("save-change");
let job = null;
let shownObjections = "";

const isRunning = () => job.kind === "plain" && job.state !== "pending";
const isEdited = (control) => control.name && control.value !== control.dataset.shown;

function show(controls, values) {
  for (const control of controls) {
    const value = values[control.name];
    if (value === undefined) continue;
    const { scale } = control.dataset;
    control.value = scale ? (value ? +(value / scale).toFixed(3) : "") : value;
    control.dataset.shown = control.value;
  }
}

function valueOf({ type, value, dataset }) {
  if (value.trim() === "") return null;
  if (type !== "number") return value;
  return dataset.scale ? Math.ceil(+(value * dataset.scale).toFixed(6)) : Number(value);
}

const edited = (controls) => Object.fromEntries([...controls].filter(isEdited).map((one) => [one.name, valueOf(one)]));

function changedGroup(fieldset, at) {
  const { gpus, ...rest } = edited(fieldset.elements);
  const group = { ...job.tasks[at], ...rest };
  group.memory_mib ??= 0;
  if (gpus === undefined) return group;
  if (!gpus) return { ...group, gpus: 0, gpu_milli: 0, gpu_models: [], gpu_memory_mib: 0 };
  return { ...group, ...(gpus < 1 ? { gpus: 0, gpu_milli: Math.ceil(+(gpus * WHOLE_GPU).toFixed(6)) } : { gpus, gpu_milli: 0 }) };
}

function changes() {
  const groups = [...byId("change-groups").children];
  const hasNewTasks = groups.some((fieldset) => [...fieldset.elements].some(isEdited));
  const own = [...form.elements].filter((control) => !control.closest("fieldset"));
  return { ...edited(own), ...(hasNewTasks && { tasks: groups.map(changedGroup) }) };
}

function say(tone, ...words) {
  byId("change-verdict").className = `notice ${tone}`;
  fill(byId("change-verdict"), ...words);
}

function showOutcome(answer) {
  const warnings = answer?.delayed ? answer.warnings : [];
  shownObjections = warnings.length ? `${warnings.length} ${answer.delayed.map(({ job }) => job)}` : "";
  save.textContent = shownObjections ? "Change anyway" : "Change";
  if (!answer) say("");
  else if (answer.delayed) say(warnings.length ? "warn" : "good", warnings.join("\n") || "That delays nobody.");
  else say(...verdictOn(answer));
}

const refuse = (error) => say("bad", error.message);
const patch = (body) => api("PATCH", `jobs/${job.id}/`, body);
const dryRun = async (body) => (Object.keys(body).length ? patch({ ...body, dry_run: true }) : null);
const ask = latestOnly(() => dryRun(changes()), showOutcome, refuse);
const tryOut = throttled(() => dialog.open && ask(), 400);

function groupFields(group) {
  const fieldset = byId("change-group").content.firstElementChild.cloneNode(true);
  fieldset.querySelector("legend").textContent = group.role;
  show(fieldset.elements, { ...group, gpus: group.gpu_milli / WHOLE_GPU || group.gpus });
  return fieldset;
}

export async function openChange(id) {
  job = await api("GET", `jobs/${id}/`);
  fill(byId("change-groups"), job.tasks.map(groupFields));
  show(form.elements, { ...job, dependency: job.dependencies.join(",") });
  byId("while-waiting").hidden = isRunning();
  showOutcome(null);
  dialog.showModal();
}

async function submit(event) {
  event.preventDefault();
  const body = changes();
  save.disabled = true;
  try {
    // Whoever may delay others must first have been shown whom.
    if (job.kind === "plain" && "time_limit_s" in body) {
      const seen = shownObjections;
      showOutcome(await dryRun(body));
      if (shownObjections && shownObjections !== seen) return;
    }
    if (Object.keys(body).length) await patch(body);
    dialog.close();
  } catch (error) {
    refuse(error);
  } finally {
    save.disabled = false;
  }
}

if (form) {
  form.oninput = tryOut;
  form.onsubmit = submit;
  byId("keep").onclick = () => dialog.close();
  byId("add-hour").onclick = () => {
    form.elements.time_limit_s.value = Number(form.elements.time_limit_s.value) + 60;
    tryOut();
  };
}

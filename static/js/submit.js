import { api } from "./api.js";
import { byId, fill, latestOnly, throttled } from "./dom.js";
import { verdictOn } from "./forecast.js";
import { subscribe } from "./live.js";

const LISTS = ["gpu_models", "labels", "nodes", "compare"];
const form = byId("submission");
const groups = byId("groups");

function valuesOf(controls) {
  const filled = [...controls].filter(({ name, value }) => name && value.trim());
  return Object.fromEntries(filled.map((control) => [control.name, valueOf(control)]));
}

function valueOf({ name, type, value, dataset }) {
  if (LISTS.includes(name)) return value.split(",").map((item) => item.trim()).filter(Boolean);
  if (type !== "number") return value;
  return dataset.scale ? Math.ceil(value * dataset.scale) : Number(value);
}

function taskGroup(fieldset) {
  const { gpus = 0, ...group } = valuesOf(fieldset.elements);
  return gpus > 0 && gpus < 1 ? { ...group, gpu_milli: Math.ceil(+(gpus * 1000).toFixed(6)) } : { ...group, gpus };
}

function request() {
  const own = [...form.elements].filter((control) => !control.closest("fieldset, [hidden]"));
  const { cores, ...fields } = valuesOf(own);
  return { ...fields, ...(cores && { [cores]: true }), tasks: [...groups.children].map(taskGroup) };
}

function say(tone, ...words) {
  byId("verdict").className = `notice ${tone}`;
  fill(byId("verdict"), ...words);
}

const showForecast = (answer) => say(...verdictOn(answer));
const refuse = (error) => say("bad", error.message);
const dryRun = () => api("POST", "jobs/", { ...request(), dry_run: true });
const askForecast = latestOnly(dryRun, showForecast, refuse);
const forecast = throttled(askForecast, 400);

function addGroup() {
  groups.append(byId("group").content.cloneNode(true));
  update();
}

function update() {
  const kind = form.elements.partition.selectedOptions[0]?.dataset.kind;
  for (const field of form.querySelectorAll("[data-for]")) field.hidden = field.dataset.for !== kind;
  for (const button of groups.querySelectorAll("[data-remove]")) button.hidden = groups.children.length < 2;
  forecast();
}

byId("add-group").onclick = addGroup;
groups.onclick = ({ target }) => {
  if (!target.matches("[data-remove]")) return;
  target.closest("fieldset").remove();
  update();
};
form.oninput = update;
form.onsubmit = async (event) => {
  event.preventDefault();
  event.submitter.disabled = true;
  try {
    location.assign(`/jobs/${(await api("POST", "jobs/", request())).id}/`);
  } catch (error) {
    refuse(error);
    event.submitter.disabled = false;
  }
};
// The Back button restores the page as it was left, with Submit disabled.
addEventListener("pageshow", () => (form.querySelector(".primary").disabled = false));

addGroup();
subscribe("jobs", throttled(() => document.hidden || forecast(), 3000));

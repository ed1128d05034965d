// What the #SBATCH lines of Submit's script set is shown in the form, and cannot be edited there.

import { api } from "./api.js";
import { byId, fill } from "./dom.js";
import { controlName, groupFields, ownControls, show, stateOf } from "./job_form.js";

const form = byId("submission");
const groups = byId("groups");
let reading = { script: "", fields: Promise.resolve({}) };
let locked = "{}";
let restorers = [];

/** Shows what the script sets, and returns those fields. */
export async function followScript(text) {
  const script = text.includes("#SBATCH") ? text : "";
  if (script !== reading.script) reading = { script, fields: script ? read(script) : Promise.resolve({}) };
  const own = reading;
  const fields = await own.fields.catch((error) => {
    own.script = null;
    throw error;
  });
  if (own === reading && JSON.stringify(fields) !== locked) lock(fields);
  return fields;
}

function read(script) {
  const body = new FormData();
  body.set("script", script);
  return api("POST", form.dataset.scriptReader, body);
}

function lock(fields) {
  locked = JSON.stringify(fields);
  for (const restore of restorers) restore();
  const names = Object.keys(fields).map(controlName);
  restorers = ownControls(form).filter(({ name }) => names.includes(name)).map((control) => lockControl(control, fields));
  if (fields.tasks) restorers.push(lockGroups(fields.tasks));
  byId("scripted").hidden = restorers.length === 0;
}

/** Each of these two returns the function that brings back what the user had there. */
function lockControl(control, fields) {
  const [typed, shown] = [control[stateOf(control)], control.dataset.shown ?? ""];
  show([control], fields);
  control.disabled = true;
  return () => {
    Object.assign(control, { [stateOf(control)]: typed, disabled: false });
    control.dataset.shown = shown;
  };
}

function lockGroups(tasks) {
  const typed = [...groups.children];
  fill(groups, tasks.map((group) => Object.assign(groupFields(byId("group"), group), { disabled: true })));
  byId("add-group").disabled = true;
  return () => {
    fill(groups, typed);
    byId("add-group").disabled = false;
  };
}

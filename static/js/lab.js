import { leadsTo, make } from "./api.js";
import { byId } from "./dom.js";

const form = byId("order");
const variants = byId("variants");

function showWorkloadFields() {
  for (const field of form.querySelectorAll("[data-for]")) {
    field.hidden = field.control.disabled = !field.dataset.for.includes(form.workload.value);
  }
}

function addVariant() {
  variants.append(byId("variant").content.cloneNode(true));
  variants.lastElementChild.querySelector("legend").textContent = `Variant ${variants.children.length}`;
  byId("add-variant").disabled = variants.children.length >= variants.dataset.most;
}

function settingsOf(variant) {
  const given = [...variant.elements].filter((input) => input.value);
  return Object.fromEntries(given.map((input) => [input.dataset.name, input.value]));
}

async function run() {
  const order = new FormData(form);
  order.set("quick", byId("quick").checked);
  order.set("variants", JSON.stringify([...variants.children].map(settingsOf)));
  return `/lab/${(await make("experiments/", order)).id}/`;
}

leadsTo(form, run, (error) => (byId("refusal").textContent = error.message));
form.workload.onchange = showWorkloadFields;
byId("add-variant").onclick = addVariant;
showWorkloadFields();
addVariant();

import { api } from "./api.js";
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

form.onsubmit = async (event) => {
  event.preventDefault();
  const order = new FormData(form);
  order.set("quick", byId("quick").checked);
  order.set("variants", JSON.stringify([...variants.children].map(settingsOf)));
  try {
    location = `/lab/${(await api("POST", "experiments/", order)).id}/`;
  } catch (error) {
    byId("refusal").textContent = error.message;
  }
};
form.workload.onchange = showWorkloadFields;
byId("add-variant").onclick = addVariant;
showWorkloadFields();
addVariant();

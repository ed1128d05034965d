import { make } from "./api.js";
import { drawPrepared } from "./charts.js";
import { byId, embedded } from "./dom.js";

function showCharts() {
  const figures = embedded("figures");
  if (!figures) return;
  byId("refetch")?.remove();
  for (const chart of document.querySelectorAll(".chart")) drawPrepared(chart, figures[chart.dataset.title]);
}

function say(text, tone) {
  Object.assign(byId("answer"), { textContent: text, className: `notice ${tone}` });
}

document.addEventListener("click", async ({ target }) => {
  const { action, variant, name } = target.dataset;
  if (!action || (variant && !confirm(`Change the live site to: ${name}?`))) return;
  // It stays off once it has worked, until another variant is adopted.
  for (const button of document.querySelectorAll("[data-action]")) button.disabled = button === target;
  try {
    await make(`experiments/${byId("run").dataset.id}/${action}/`, variant && { variant });
    if (variant) say(`Adopted from the next cycle: ${name}. The audit log has it.`, "good");
  } catch (error) {
    say(error.message, "bad");
    target.disabled = false;
  }
});
document.addEventListener("htmx:afterSettle", showCharts);
showCharts();

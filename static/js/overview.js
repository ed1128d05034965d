import { axis, draw, line, translucent } from "./charts.js";
import { byId, embedded } from "./dom.js";

let newest = null;

function figure() {
  const samples = embedded("samples");
  const times = samples.map((sample) => new Date(sample.at));
  const used = samples.map((sample) => (100 * sample.gpus_used) / (sample.gpus || 1));
  const waiting = samples.map((sample) => sample.waiting);
  const running = samples.map((sample) => sample.running);
  const hasGpus = "hasGpus" in byId("load-chart").dataset;
  const shaded = { fill: "tozeroy", fillcolor: translucent("accent") };
  return {
    traces: [
      hasGpus ? line("GPUs in use", "accent", times, used, shaded) : line("Jobs running", "accent", times, running, shaded),
      line("Jobs waiting (right)", "gold", times, waiting, { yaxis: "y2" }),
    ],
    layout: {
      xaxis: axis({ type: "date", showgrid: false }),
      yaxis: axis(hasGpus ? { range: [0, 104], ticksuffix: "%", hoverformat: ".1f" } : { range: [0, 1.04 * Math.max(4, ...running)] }),
      yaxis2: axis({
        overlaying: "y",
        side: "right",
        showgrid: false,
        tickmode: "auto",
        range: [0, 1.5 * Math.max(4, ...waiting)],
      }),
    },
  };
}

function show() {
  const at = embedded("samples").at(-1)?.at;
  if (at !== newest) draw(byId("load-chart"), figure);
  newest = at;
}

document.addEventListener("htmx:afterSwap", show);
show();

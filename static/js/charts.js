import { h } from "./dom.js";

const CONFIG = { displayModeBar: false, showSendToCloud: false, responsive: true };
const drawn = new Map();
let loading = null;

/** Plotly reads a subset of HTML in every label, so users' text must be escaped. */
export const plain = (text) => text.replace(/[&<>]/g, (mark) => `&#${mark.charCodeAt(0)};`);

/** A CSS variable, resolved for the current theme. */
export function colour(name) {
  const probe = document.body.appendChild(h("i", { style: `color: var(--${name})` }));
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

export const translucent = (name) => colour(name).replace("rgb", "rgba").replace(")", ", 0.15)");

export function axis(settings = {}) {
  const line = colour("line");
  return { gridcolor: line, zerolinecolor: line, automargin: true, fixedrange: true, ...settings };
}

export const line = (name, tone, x, y, more = {}) => ({
  name,
  x,
  y,
  mode: x.length > 1 ? "lines" : "markers",
  line: { color: colour(tone), width: 2 },
  ...more,
});

/** Draws what `figure()` gives, and again when the theme changes. */
export async function draw(element, figure) {
  drawn.set(element, figure);
  await (loading ??= loadPlotly());
  const { traces, layout } = drawn.get(element)();
  const common = {
    margin: { l: 0, r: 0, t: 0, b: 0 },
    font: { family: "Inter, system-ui, sans-serif", size: 11, color: colour("muted") },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    hovermode: "x unified",
    hoverlabel: { bgcolor: colour("card"), font: { color: colour("text") } },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
  };
  await Plotly.react(element, traces, { ...common, ...layout }, CONFIG);
}

/** Draws a figure that the server has made, in the page's colours. */
export const drawPrepared = (element, { data, layout }) =>
  draw(element, () => ({
    traces: data,
    layout: { ...layout, xaxis: axis({ showgrid: false, ...layout.xaxis }), yaxis: axis(layout.yaxis) },
  }));

// Nearly 5 MB of script, so it waits until the page itself is on screen.
function loadPlotly() {
  return new Promise((onload) => {
    const src = document.querySelector("meta[name=plotly]").content;
    requestAnimationFrame(() => setTimeout(() => document.head.append(h("script", { src, onload }))));
  });
}

const redraw = () => drawn.forEach((figure, element) => draw(element, figure));
addEventListener("themechange", redraw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);

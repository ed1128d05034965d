const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
];
// Ages are counted on the server's clock, which the browser's may not agree with.
const skewMs = Date.parse(document.querySelector("meta[name=server-time]").content) - Date.now();

export const number = (value, digits = 0) =>
  value.toLocaleString("en", { maximumFractionDigits: digits });

export const percent = (fraction) => `${(100 * fraction).toFixed(1)}%`;

export const levelFs = (value) => (value < 1000 ? value.toFixed(2) : number(value));

export const counted = (count, noun) => `${number(count, 2)} ${noun}${count === 1 ? "" : "s"}`;

export function duration(seconds) {
  const [unit, length] = UNITS.find(([, length]) => seconds >= 2 * length) ?? ["s", 1];
  return `${Math.round(seconds / length)} ${unit}`;
}

export function showTimes() {
  for (const time of document.querySelectorAll("time[datetime]")) {
    const at = new Date(time.dateTime);
    time.textContent = `${duration(Math.max(0, Date.now() + skewMs - at) / 1000)} ago`;
    time.title = at.toLocaleString();
  }
}

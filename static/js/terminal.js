// Turns a program's output into rows of styled text. xterm.js interprets the escapes.
import { Terminal } from "../vendor/xterm/headless-6.0.0.js";
import { h } from "./dom.js";

const COLUMNS = 500;
const SCREEN_ROWS = 100;
export const KEPT_ROWS = 5000;
// Moving the cursor by steps, erasing within a line, and styles. The other sequences serve programs
// that take the whole screen: they would wipe a log, and some take as long as their count says.
const OBEYED = "ABCDEFGKmsu";
const STYLES = { bold: "isBold", dim: "isDim", italic: "isItalic", underline: "isUnderline" };

export class Transcript {
  #terminal = new Terminal({
    cols: COLUMNS,
    rows: SCREEN_ROWS,
    scrollback: KEPT_ROWS - SCREEN_ROWS,
    convertEol: true,
    allowProposedApi: true,
    logLevel: "off",
  });
  #buffer = this.#terminal.buffer.active;
  // xterm.js would drop a byte that is not UTF-8, and leave no sign of it.
  #decoder = new TextDecoder();
  /** How many rows have left the top. Rows are numbered from the first that was ever written. */
  dropped = 0;
  #scrolled = 0;

  constructor() {
    const { parser } = this.#terminal;
    for (let code = 0x40; code < 0x7f; code++) {
      const final = String.fromCharCode(code);
      // Erasing below the cursor is how a block of progress bars redraws itself.
      if (final === "J") parser.registerCsiHandler({ final }, ([what]) => what > 0);
      else if (!OBEYED.includes(final)) parser.registerCsiHandler({ final }, () => true);
      parser.registerCsiHandler({ prefix: "?", final }, () => true);
    }
    for (const final of "cM") parser.registerEscHandler({ final }, () => true);
    parser.registerEscHandler({ intermediates: "#", final: "8" }, () => true);
    parser.registerOscHandler(8, () => true);
    this.#terminal.onScroll(() => (this.dropped = ++this.#scrolled - this.#buffer.baseY));
  }

  /** Takes bytes, which may end in the middle of a character or an escape. */
  write(bytes) {
    const text = this.#decoder.decode(bytes, { stream: true });
    return new Promise((resolve) => this.#terminal.write(text, resolve));
  }

  /** The number of the first row that the cursor can still reach. Those above it never change. */
  get settled() {
    return this.#scrolled;
  }

  /** An element for each row from that number on. */
  rowsFrom(first) {
    let end = this.#buffer.length;
    while (end > this.#buffer.baseY && !this.#buffer.getLine(end - 1).translateToString(true)) end--;
    const rows = [];
    for (let y = first - this.dropped; y < end; y++) {
      const ending = this.#buffer.getLine(y + 1)?.isWrapped && y + 1 < this.#buffer.length ? "" : "\n";
      rows.push(h("span", {}, stretches(this.#buffer.getLine(y)), ending));
    }
    return rows;
  }
}

/** A row's text, in stretches of one style each. */
function stretches(line) {
  const found = [];
  const cell = line.getCell(0);
  for (let x = 0, left = line.translateToString(true).length; left > 0; x += cell.getWidth() || 1) {
    line.getCell(x, cell);
    const [text, style] = [cell.getChars() || " ", styleOf(cell)];
    left -= text.length;
    if (found.at(-1)?.key === String(style)) found.at(-1).text += text;
    else found.push({ key: String(style), style, text });
  }
  return found.map(({ style: [className, css], text }) => (className ? h("span", { className, style: css }, text) : text));
}

/** A cell's classes and its CSS. Both are made from numbers alone. */
function styleOf(cell) {
  if (cell.isAttributeDefault()) return [];
  const ink = !cell.isFgDefault() && colour(cell.getFgColor(), cell.isFgRGB());
  const background = !cell.isBgDefault() && colour(cell.getBgColor(), cell.isBgRGB());
  const paint = cell.isInverse() ? "currentcolor" : background;
  const classes = Object.keys(STYLES).filter((name) => cell[STYLES[name]]());
  if (ink) classes.push(ink.startsWith("var") ? "inked" : "inked exact");
  if (paint) classes.push("painted");
  return [classes.join(" "), [ink && `--ink:${ink}`, paint && `--paint:${paint}`].filter(Boolean).join(";")];
}

function colour(number, isRgb) {
  if (isRgb) return `#${number.toString(16).padStart(6, "0")}`;
  if (number < 16) return `var(--ansi-${number % 8})`;
  // The rest of the palette is a cube of six levels a side, and then 24 greys.
  const level = (step) => (Math.floor((number - 16) / step) % 6) * 40;
  const parts = number < 232 ? [36, 6, 1].map((step) => level(step) && level(step) + 55) : Array(3).fill(8 + (number - 232) * 10);
  return `rgb(${parts})`;
}

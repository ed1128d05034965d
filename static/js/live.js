// One websocket for the page. Each topic's state is kept here, and patched by pushes.
import { byId } from "./dom.js";

const MAX_RETRY_MS = 8000;
const ACCESS_REMOVED = 4401;
const topics = new Map();
let socket = null;
let retryMs = 250;

/** Calls back with (state, patch). The patch is null when the whole state is new. */
export function subscribe(name, listener) {
  if (!topics.has(name)) {
    topics.set(name, { listeners: [] });
    ask([name]);
  }
  const topic = topics.get(name);
  topic.listeners.push(listener);
  if (topic.state) listener(topic.state, null);
}

function ask(names) {
  if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify({ subscribe: names }));
}

function receive({ topic: name, revision, since, state, patch = null }) {
  const topic = topics.get(name);
  if (!topic) return;
  if (patch && since !== topic.revision) return ask([name]);
  topic.revision = revision;
  topic.state = state ?? patched(topic.state, patch);
  for (const listener of topic.listeners) listener(topic.state, patch);
}

function patched(state, patch) {
  for (const [name, rows] of Object.entries(patch)) {
    // Keys are users' text, and one called __proto__ must stay an ordinary key.
    const table = Object.setPrototypeOf(state[name], null);
    for (const [key, row] of Object.entries(rows)) {
      if (row === null) delete table[key];
      else table[key] = row;
    }
  }
  return state;
}

function show(word) {
  Object.assign(byId("connection"), { textContent: word, className: `state ${word}` });
}

function connect() {
  socket = new WebSocket(`${location.origin.replace("http", "ws")}/ws/v1/`);
  socket.onopen = () => {
    retryMs = 250;
    show("live");
    ask([...topics.keys()]);
  };
  socket.onmessage = (event) => receive(JSON.parse(event.data));
  socket.onclose = ({ code }) => {
    if (code === ACCESS_REMOVED) return location.reload();
    show("offline");
    retryMs = Math.min(2 * retryMs, MAX_RETRY_MS);
    setTimeout(connect, retryMs);
  };
}

connect();

const GATEWAY_FAILURES = [502, 504];
const csrfToken = document.querySelector("meta[name=csrf-token]").content;
// The idempotency key of each request that has been tried since the last success.
const keys = new Map();

/** Calls the REST API, or a page's own route if it begins with a slash. A refusal is thrown as an
 * Error in words, with its `status` and `causes`. One that `isUnanswered` may have been carried out. */
export async function api(method, route, body, headers = {}) {
  const isJson = !(body instanceof FormData);
  const response = await fetch(route.startsWith("/") ? route : `/api/v1/${route}`, {
    method,
    headers: { "X-CSRFToken": csrfToken, ...(isJson && { "Content-Type": "application/json" }), ...headers },
    body: isJson ? JSON.stringify(body) : body,
  }).catch(() => lose(method));
  const text = await response.text().catch(() => lose(method));
  if (response.ok) return parsed(text);
  const causes = causesIn(parsed(text) ?? `The server answered ${response.status}.`);
  const { status } = response;
  throw Object.assign(new Error(causes.map(sentence).join("\n")), { status, causes, isUnanswered: GATEWAY_FAILURES.includes(status) });
}

/** Posts a request that makes something. However often it is tried, it is made once. */
export async function make(route, body) {
  const request = JSON.stringify([route, body instanceof FormData ? [...body].map(withFileNamed) : body]);
  if (!keys.has(request)) keys.set(request, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  try {
    const reply = await api("POST", route, body, { "Idempotency-Key": keys.get(request) });
    keys.clear();
    return reply;
  } catch (error) {
    if (error.isUnanswered) error.message += " It is safe to try again here: the same request is never done twice.";
    throw error;
  }
}

/** Has a form make something and go to the address that `send` returns. Meanwhile it cannot be sent again. */
export function leadsTo(form, send, refuse) {
  const button = form.querySelector(".primary");
  form.onsubmit = async (event) => {
    event.preventDefault();
    button.disabled = true;
    try {
      location.assign(await send());
    } catch (error) {
      refuse(error);
      button.disabled = false;
    }
  };
  // It is served disabled, so that the browser cannot send the form by itself before this runs.
  button.disabled = false;
  // The Back button restores the page as it was left.
  addEventListener("pageshow", ({ persisted }) => persisted && (button.disabled = false));
}

const withFileNamed = ([name, value]) => (value instanceof File ? [name, value.name, value.size, value.lastModified] : [name, value]);

function lose(method) {
  const cause = method === "GET" ? "The server cannot be reached." : "The server did not answer, so this may or may not have been done.";
  throw Object.assign(new Error(cause), { isUnanswered: true });
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

/** A refusal's messages, each with its field, and the place in a list of what has that field. */
function causesIn(errors, path = []) {
  if (typeof errors !== "string") return Object.entries(errors).flatMap(([key, inner]) => causesIn(inner, [...path, key]));
  const at = path.findLastIndex((key) => !/^\d+$/.test(key));
  return [{ field: path[at], item: path[at - 1], text: errors }];
}

// Django REST framework's own messages do not say which field they are about.
const sentence = ({ field, text }) => (/^(Ensure|A valid|This (field|list))/.test(text) ? `${field}: ${text}` : text);

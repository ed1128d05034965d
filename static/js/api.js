const GATEWAY_FAILURES = [502, 504];
const csrfToken = document.querySelector("meta[name=csrf-token]").content;

/** Calls the REST API. A refusal is thrown as an Error in words, with its `status`.
 * One that `isUnanswered` may have been carried out all the same. */
export async function api(method, route, body) {
  const isJson = !(body instanceof FormData);
  const response = await fetch(`/api/v1/${route}`, {
    method,
    headers: { "X-CSRFToken": csrfToken, ...(isJson && { "Content-Type": "application/json" }) },
    body: isJson ? JSON.stringify(body) : body,
  }).catch(() => {
    const cause = method === "GET" ? "The server cannot be reached." : "The server did not answer, so this may or may not have been done.";
    throw Object.assign(new Error(cause), { isUnanswered: true });
  });
  const reply = await response.json().catch(() => null);
  if (response.ok) return reply;
  const causes = reply ? sentences(reply) : [`The server answered ${response.status}.`];
  throw Object.assign(new Error(causes.join("\n")), { status: response.status, isUnanswered: GATEWAY_FAILURES.includes(response.status) });
}

// Django REST framework's own messages do not say which field they are about.
function sentences(errors, field = "") {
  if (typeof errors === "string") {
    return [/^(Ensure|A valid|This (field|list))/.test(errors) ? `${field}: ${errors}` : errors];
  }
  return Object.entries(errors).flatMap(([key, inner]) =>
    sentences(inner, /^\d+$/.test(key) ? field : key),
  );
}

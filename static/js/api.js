const csrfToken = document.querySelector("meta[name=csrf-token]").content;

/** Calls the REST API. A refusal is thrown as an Error in words, with its `status`. */
export async function api(method, route, body) {
  const isJson = !(body instanceof FormData);
  const response = await fetch(`/api/v1/${route}`, {
    method,
    headers: { "X-CSRFToken": csrfToken, ...(isJson && { "Content-Type": "application/json" }) },
    body: isJson ? JSON.stringify(body) : body,
  }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  const reply = await response.json().catch(() => null);
  if (response.ok) return reply;
  const causes = reply ? sentences(reply) : [`The server answered ${response.status}.`];
  throw Object.assign(new Error(causes.join("\n")), { status: response.status });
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

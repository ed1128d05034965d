// Changing a part of the page in place. Whatever has not changed is left alone, and so stays selected.

const keyOf = (node) => node.id || node.dataset?.job;
const isAlike = (one, other) => one.nodeName === other.nodeName && keyOf(one) === keyOf(other);

/** Makes a node like a fresh one of the same kind, from which it takes any new children. */
export function morph(node, fresh) {
  if (node instanceof Element) {
    copyAttributes(node, fresh);
    morphChildren(node, fresh);
  } else if (fresh.data.startsWith(node.data)) node.appendData(fresh.data.slice(node.length));
  else node.data = fresh.data;
}

function copyAttributes(element, fresh) {
  for (const name of element.getAttributeNames()) if (!fresh.hasAttribute(name)) element.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (element.getAttribute(name) !== value) element.setAttribute(name, value);
}

function morphChildren(element, fresh) {
  const old = [...element.childNodes];
  for (const child of [...fresh.childNodes]) {
    // Only a child with a key can be known again further on.
    const at = (keyOf(child) ? old : old.slice(0, 1)).findIndex((node) => isAlike(node, child));
    if (at < 0) {
      element.insertBefore(child, old[0] ?? null);
      continue;
    }
    for (const gone of old.splice(0, at)) gone.remove();
    morph(old.shift(), child);
  }
  for (const gone of old) gone.remove();
}

// Brings the page up to date in place, so that a refresh leaves focus, selected text and open menus alone.

const HANDLERS = ["onclick", "onchange", "onsubmit"];

const identity = (element) => element.id || element.getAttribute("href");

export function patch(root, nodes) {
  const focused = document.activeElement;
  const name = root.contains(focused) && identity(focused);
  const section = focused.closest("section")?.id;
  patchChildren(root, nodes);
  if (!name || (focused.isConnected && identity(focused) === name)) return;
  // Its row has moved, or has left the list.
  const within = (section && document.getElementById(section)) || root;
  const same = [...within.querySelectorAll("[id], [href]")].find((element) => identity(element) === name);
  (same ?? within.querySelector("h1, h2"))?.focus({ preventScroll: true });
}

function patchChildren(parent, nodes) {
  const old = [...parent.childNodes];
  for (const [index, node] of nodes.entries()) {
    if (old[index]) patchNode(old[index], node);
    else parent.append(node);
  }
  for (const extra of old.slice(nodes.length)) extra.remove();
}

function patchNode(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  const chosen = fresh.value;
  patchChildren(old, [...fresh.childNodes]);
  if (old.nodeName === "SELECT" && old.value !== chosen) old.value = chosen;
}

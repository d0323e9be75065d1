// Changes a piece of the page in place, so that focus, typing and selection survive an update.

import { hasChanged, revert } from "./forms.js";

// These belong to the person at the page, as does an element with `data-own`.
const KEPT_ATTRIBUTES = ["open", "aria-invalid", "aria-busy", "data-unsaved"];

export function morph(parent, model) {
  const spare = new Set([...parent.childNodes].filter((node) => !isOwn(node)));
  const children = [...model.childNodes].map((wanted) => {
    for (const node of spare) {
      if (node.nodeName === wanted.nodeName && idOf(node) === idOf(wanted)) {
        spare.delete(node);
        return updated(node, wanted);
      }
    }
    return wanted;
  });
  for (const node of spare) node.remove();
  let next = parent.firstChild;
  for (const child of children) {
    while (next && isOwn(next)) next = next.nextSibling;
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}

function updated(node, wanted) {
  if (node.isEqualNode(wanted)) return node;
  if (node.nodeType !== Node.ELEMENT_NODE) {
    node.nodeValue = wanted.nodeValue;
    return node;
  }
  // Once a field has been touched, a browser no longer has it follow its attributes.
  const follows = node.matches("[data-settings] [name]") && !hasChanged(node);
  for (const name of new Set([...node.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (KEPT_ATTRIBUTES.includes(name) || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  morph(node, wanted);
  if (follows) revert(node);
  return node;
}

const idOf = (node) => node.getAttribute?.("id");
const isOwn = (node) => node.hasAttribute?.("data-own");

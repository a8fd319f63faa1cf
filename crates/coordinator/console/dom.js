// Building and updating elements. A string only ever becomes a text node or an attribute's value.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => void)>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes] A function listens for the event that it is named after.
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} [attributes]
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== undefined) element.setAttribute(name, String(value));
  }
  element.append(...toNodes(children));
  return element;
}

/**
 * @param {Child[]} children
 * @returns {Node[]}
 */
function toNodes(children) {
  return children.flatMap((child) => (typeof child === "string" ? new Text(child) : child || []));
}

/**
 * Makes `parent` hold `children`, and keeps what is already there, so that focus, a selection and
 * animations outlast a live update. A button is kept, with its listener, only if it is unchanged:
 * so its label must name what it acts on.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function patch(parent, ...children) {
  const [present, wanted] = [[...parent.childNodes], toNodes(children)];
  for (const surplus of present.splice(wanted.length)) surplus.remove();
  wanted.forEach((node, index) => {
    const old = present.at(index);
    if (!old) parent.append(node);
    else if (!old.isEqualNode(node)) morph(old, node);
  });
}

/**
 * @param {ChildNode} old
 * @param {Node} node
 */
function morph(old, node) {
  const isAlike = old.nodeName === node.nodeName && old.nodeName !== "BUTTON";
  if (!(isAlike && old instanceof Element && node instanceof Element)) return old.replaceWith(node);
  for (const name of old.getAttributeNames()) {
    if (!node.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patch(old, ...node.childNodes);
}

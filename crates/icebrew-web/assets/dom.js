// All data reaches the page through these, as text nodes and attributes, so none of it can become markup.

/** `tag.class.class`, then optional attributes and `on…` handlers, then children. */
const maker = (create) => (selector, ...children) => {
  const [tag, ...classes] = selector.split(".").filter(Boolean);
  const element = create(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (isShown(value)) element.setAttribute(name, value);
  }
  return fill(element, children);
};

const isShown = (value) => value !== false && value !== null && value !== undefined;

export const html = maker((tag) => document.createElement(tag));
export const svg = maker((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(isShown));
  return element;
}

/** A path with each part encoded, and a query of the options that are set. */
export function address(parts, options = {}) {
  const query = new URLSearchParams(Object.entries(options).filter(([, value]) => isShown(value))).toString();
  return parts.map(encodeURIComponent).join("/") + (query && `?${query}`);
}

export const page = (parts, options) => `#/${address(parts, options)}`;

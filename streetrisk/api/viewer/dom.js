// Element builders. Strings always become text nodes, so that a name from a file cannot inject markup.

import { RequestError } from "./errors.js";

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "rect", "polyline", "line", "text"]);

export const getElement = (id) => document.getElementById(id);

// Flattens nested arrays and drops false and null, so that a child can be written as `condition && element`.
export const flattenChildren = (children) =>
  children.flat(Infinity).filter((child) => child !== false && child != null);

// An attribute named `onEVENT` adds a listener. An attribute whose value is false or null is omitted.
export function createElement(tag, attributes = {}, ...children) {
  const element = SVG_TAGS.has(tag) ? document.createElementNS(SVG_NAMESPACE, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) addListener(element, name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...flattenChildren(children));
  return element;
}

export const createMutedText = (...children) => createElement("p", { class: "muted" }, children);
export const createWarning = (text) => createElement("p", { class: "warning" }, text);
export const createRow = (...children) => createElement("div", { class: "row" }, children);
export const createButton = (text, onclick) => createElement("button", { type: "button", onclick }, text);

export function createHeadline(number, text) {
  return createElement("p", {}, createElement("span", { class: "headline-number" }, number), text);
}

// Each of `rows` is an array of cells, or false to omit it.
export function createTable(rows) {
  const createTableRow = (cells) =>
    createElement(
      "tr",
      {},
      cells.map((cell) => createElement("td", {}, cell)),
    );
  return createElement("table", {}, rows.filter(Boolean).map(createTableRow));
}

// `options` are [value, text] pairs. `onChange` receives the new value.
export function createSelect({ label, options, name, selectedValue = "", onChange }) {
  return createElement(
    "select",
    { name, "aria-label": label, onchange: (event) => onChange?.(event.target.value) },
    options.map(([value, text]) => createElement("option", { value, selected: value === selectedValue }, text)),
  );
}

// Replaces the notice above the panel. A `content` of null clears it.
export function showNotice(content, { isError = false } = {}) {
  const notice = getElement("notice");
  notice.replaceChildren(...flattenChildren([content]));
  notice.classList.toggle("error", isError);
}

// Adds a listener whose errors are shown as a notice.
export function addListener(target, eventType, listener) {
  target.addEventListener(eventType, (event) => showErrors(() => listener(event)));
}

export async function showErrors(action) {
  try {
    await action();
  } catch (error) {
    showNotice(error.message, { isError: true });
    if (!(error instanceof RequestError)) console.error(error);
  }
}

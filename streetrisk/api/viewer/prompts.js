// Inline forms that ask the user for values that a request needs.

import { createElement, createRow, createSelect, showNotice } from "./dom.js";
import { RequestError } from "./errors.js";
import { FIELD_LABELS } from "./field_labels.js";

// The error codes that the user can resolve by filling in one field.
const FIELDS_BY_ERROR_CODE = new Map([
  ["ambiguous_layer", "layer"],
  ["missing_crs", "crs"],
  ["missing_position", "position"],
  ["invalid_position", "position"],
  ["ambiguous_projection", "projection"],
]);
// The [value, text] options of the fields that are not free text.
const FIELD_OPTIONS = {
  projection: [
    ["perspective", "perspective (a photo)"],
    ["equirectangular", "equirectangular (a panorama)"],
  ],
};

// Shows `message` with an input for `fieldName`. `onSubmit` receives {[fieldName]: value}.
export function promptForField({ message, fieldName, submitLabel, onSubmit, extraButton }) {
  const submitForm = (event) => {
    event.preventDefault();
    return onSubmit(Object.fromEntries(new FormData(event.target)));
  };
  const options = FIELD_OPTIONS[fieldName];
  const input = options
    ? createSelect({ label: FIELD_LABELS[fieldName], name: fieldName, options })
    : createElement("input", { name: fieldName, required: true });
  const form = createElement(
    "form",
    { onsubmit: submitForm },
    message,
    createElement("div", { class: "fields" }, createElement("label", {}, FIELD_LABELS[fieldName], input)),
    createRow(createElement("button", { class: "primary" }, submitLabel), extraButton),
  );
  showNotice(form);
}

// Calls `action(options)`. If it fails for lack of a field, prompts for it and retries with the same file.
export async function retryWithPrompts(action, options) {
  try {
    await action(options);
  } catch (error) {
    const fieldName = error instanceof RequestError && FIELDS_BY_ERROR_CODE.get(error.code);
    if (!fieldName) throw error;
    const onSubmit = (values) => retryWithPrompts(action, { ...options, ...values });
    promptForField({ message: error.message, fieldName, submitLabel: "Try again", onSubmit });
  }
}

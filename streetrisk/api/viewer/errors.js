// The type of expected errors. Any other exception is a bug in the viewer.

import { labelParameters } from "./field_labels.js";

// An error response, a failed job or invalid form input. Callers branch on `code`, never on `message`.
export class RequestError extends Error {
  constructor(message, code, parameters = []) {
    super(labelParameters(message, parameters));
    this.code = code;
    this.parameters = parameters;
  }
}

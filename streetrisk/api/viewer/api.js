// The HTTP client. Paths are relative, so that the viewer works under any path prefix.

import { createElement, showNotice } from "./dom.js";
import { RequestError } from "./errors.js";
import { askForKey } from "./key_prompt.js";

const JOB_POLL_S = 0.5;

export const toAbsoluteUrl = (path) => new URL(".", location.href).href + path;
export const getAreaPath = (areaName) => `v1/areas/${encodeURIComponent(areaName)}`;

// Returns the parsed response body, or throws a RequestError. If the request needs a key, asks for one and retries.
export async function fetchJson(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new RequestError("The service is unreachable. Check that it is running.", "unreachable");
  });
  if (response.ok) return response.status === 204 ? null : response.json();
  const problem = await response.json().catch(() => ({}));
  // A key in the page's URL overrides the cookie, so asking for another would have no effect.
  if (response.headers.has("WWW-Authenticate") && !location.pathname.includes("/key/")) {
    const reason = response.status === 403 ? problem.detail : "Your key is no longer valid. Enter another.";
    if (await askForKey(reason)) return fetchJson(path, options);
  }
  const message = problem.detail ?? `The service returned HTTP ${response.status}.`;
  throw new RequestError(message, problem.code, problem.parameters ?? []);
}

// Submits a job, shows its progress and returns its result. `fields` are [name, value] pairs; empty values are omitted.
export async function runJob(title, path, fields = []) {
  const body = new FormData();
  for (const [name, value] of fields) {
    if (value !== "") body.append(name, value);
  }
  const stageLabel = createElement("span", {}, "Sending");
  const progressBar = createElement("progress", { "aria-label": title });
  const cancelJob = () => fetchJson(`v1/jobs/${job.id}`, { method: "DELETE" });
  const cancelButton = createElement("button", { disabled: true, onclick: cancelJob }, "Cancel");
  const progressRow = createElement("div", { class: "row nowrap" }, progressBar, cancelButton);
  showNotice([createElement("b", {}, title), ": ", stageLabel, progressRow]);

  let job = await fetchJson(path, { method: "POST", body: fields.length ? body : undefined });
  cancelButton.disabled = false;
  while (job.status === "queued" || job.status === "running") {
    stageLabel.textContent = job.stage ?? "Waiting for a worker";
    progressBar.value = job.progress;
    job = await fetchJson(`v1/jobs/${job.id}?wait=${JOB_POLL_S}`);
  }
  if (job.status !== "succeeded") {
    throw new RequestError(job.error ?? "Cancelled. Nothing was stored.", job.error_code, job.error_parameters ?? []);
  }
  showNotice(null);
  return fetchJson(`v1/jobs/${job.id}/result`);
}

// The data panel: uploads of streets, crash files, panoramas and clips, and the fit of an area.

import { fetchJson, getAreaPath, runJob } from "./api.js";
import { renderClipList } from "./clips.js";
import { renderCrashForm } from "./crash_form.js";
import { createButton, createElement, createMutedText, createRow, getElement, showNotice } from "./dom.js";
import { RequestError } from "./errors.js";
import { FIELD_LABELS } from "./field_labels.js";
import { formatCount } from "./format.js";
import { zoomToPoint } from "./map.js";
import { promptForField, retryWithPrompts } from "./prompts.js";
import { setSelection } from "./state.js";

const MAX_LISTED_CLIPS = 100;
const DEFAULT_AREA_NAME = "default";
// GIS formats are not listed, because they can contain streets or crashes.
const FILE_NAME_PATTERNS = {
  panorama: /\.(jpe?g|png|webp|tiff?|hei[cf])$/i,
  clip: /\.(mp4|m4v|mov|avi|mkv|webm)$/i,
  streets: /\.(pbf|graphml)$/i,
  crashes: /\.(csv|tsv|txt|xlsx)$/i,
};
const UPLOAD_HANDLERS = { streets: uploadStreets, crashes: openCrashForm, panorama: uploadPanorama, clip: uploadClip };

export async function renderDataPanel(area, { hasAreas }) {
  const { clips } = await fetchJson(`v1/clips?limit=${MAX_LISTED_CLIPS}`);
  return [
    !hasAreas && [
      createElement("h2", {}, "Nothing is mapped yet"),
      createElement(
        "p",
        {},
        "Start with your streets, add a crash file if you have one, and fit. ",
        "Or drop in a panorama or a traffic-camera clip to see what is in it.",
      ),
    ],
    renderTextField(FIELD_LABELS.area, { id: "area-name", value: area?.name ?? DEFAULT_AREA_NAME, required: true }),
    renderFileInput("streets", "1. Streets", formatStreetsHint(area?.streets)),
    renderFileInput("crashes", "2. Crashes", formatCrashesHint(area?.crash_files ?? [])),
    createElement(
      "p",
      {},
      createElement("button", { class: "primary", disabled: !area?.streets, onclick: fitArea }, "3. Fit the map"),
    ),
    createElement("h3", {}, "Panoramas and clips"),
    renderTextField(FIELD_LABELS.position, { id: "position", placeholder: "optional" }),
    createElement(
      "label",
      {},
      createElement("input", { id: "annotate-clip", type: "checkbox" }),
      " Keep an annotated video of a clip",
    ),
    renderFileInput("panorama", "A panorama", "JPEG, PNG, WebP, TIFF or HEIC. A position overrides its GPS tags."),
    renderFileInput(
      "clip",
      "A traffic-camera clip",
      "MP4, MOV, AVI, MKV or WebM. A position puts it on the map. The video is deleted after scoring.",
    ),
    renderClipList(clips),
  ];
}

function formatStreetsHint(streets) {
  if (!streets) return "OSM PBF, GeoPackage, GeoJSON, zipped shapefile, GeoParquet or GraphML.";
  return `${streets.file}: ${formatCount(streets.street_km)} km. Another file replaces it.`;
}

function formatCrashesHint(crashFiles) {
  if (!crashFiles.length) {
    return "CSV, Excel or a GIS file, as your agency publishes it. Only position, date, mode and severity are kept.";
  }
  return crashFiles
    .map(
      ({ file, pedestrian_crashes, period }) =>
        `${file}: ${formatCount(pedestrian_crashes)} pedestrian crashes, ${period}`,
    )
    .join("; ");
}

function renderTextField(label, attributes) {
  return createElement(
    "div",
    { class: "fields" },
    createElement("label", {}, label, createElement("input", attributes)),
  );
}

function renderFileInput(kind, title, hint) {
  const handleChange = async ({ target }) => {
    const [file] = target.files;
    // Without this reset, choosing the same file again would fire no event.
    target.value = "";
    if (file) await addFile(kind, file, readUploadOptions());
  };
  const input = createElement("input", { type: "file", name: kind, onchange: handleChange });
  return createElement("label", { class: "upload" }, createElement("b", {}, title), createMutedText(hint), input);
}

const readAreaName = () => getElement("area-name").value.trim() || DEFAULT_AREA_NAME;

// Called when an upload starts, because the panel may be replaced while a prompt is open.
function readUploadOptions() {
  return {
    area: readAreaName(),
    position: getElement("position").value.trim(),
    draw: getElement("annotate-clip").checked,
  };
}

export async function addDroppedFile(file) {
  const options = readUploadOptions();
  const kind = Object.keys(FILE_NAME_PATTERNS).find((key) => FILE_NAME_PATTERNS[key].test(file.name));
  if (kind) return addFile(kind, file, options);
  showNotice([
    `What does ${file.name} contain?`,
    createRow(
      createButton("Streets", () => addFile("streets", file, options)),
      createButton("Crashes", () => addFile("crashes", file, options)),
    ),
  ]);
}

// Starts the upload. If it would replace an area's streets, asks first.
async function addFile(kind, file, options) {
  const startUpload = () => retryWithPrompts((uploadOptions) => UPLOAD_HANDLERS[kind](file, uploadOptions), options);
  const existingStreets = kind === "streets" && (await fetchStreetsReport(options.area));
  if (!existingStreets) return startUpload();
  promptForField({
    message: `${options.area} already has the streets of ${existingStreets.file}.`,
    fieldName: "area",
    submitLabel: "Add as a new area",
    onSubmit: ({ area }) => addFile(kind, file, { ...options, area }),
    extraButton: createButton("Replace them", startUpload),
  });
}

async function fetchStreetsReport(areaName) {
  const { areas } = await fetchJson("v1/areas");
  return areas.find((area) => area.name === areaName)?.streets;
}

async function uploadStreets(file, { area, layer = "", crs = "" }) {
  const report = await runJob(file.name, `${getAreaPath(area)}/streets`, Object.entries({ file, layer, crs }));
  const message = `Read ${formatCount(report.street_km)} km of street, with ${formatCount(report.intersections)} intersections.`;
  showChangedData({ area, tab: "data" }, message);
}

async function openCrashForm(file, { area, layer = "", crs = "" }) {
  const form = await renderCrashForm(area, file, { layer, crs }, (message) =>
    showChangedData({ area, tab: "data" }, message),
  );
  const panel = getElement("content");
  panel.replaceChildren(form);
  panel.scrollTop = 0;
}

async function uploadPanorama(file, { area, position, projection = "" }) {
  const fields = { file, area, projection, ...parseOptionalPosition(position) };
  const { lat, lon } = await runJob(file.name, "v1/panoramas", Object.entries(fields));
  showChangedData({ at: `${lat},${lon}` });
  zoomToPoint(lon, lat);
}

async function uploadClip(file, { area, position, draw }) {
  const fields = { file, area, draw, ...parseOptionalPosition(position) };
  const { id, lat, lon } = await runJob(file.name, "v1/clips", Object.entries(fields));
  showChangedData({ clip: id });
  if (lat != null) zoomToPoint(lon, lat);
}

async function fitArea() {
  const area = readAreaName();
  await runJob(`Fitting ${area}`, `${getAreaPath(area)}/fit`);
  showChangedData({ area, tab: "ranking" });
  dispatchEvent(new Event("zoomtoarea"));
}

// Reloads the stored data, applies `stateChanges` to the view and shows `message`.
function showChangedData(stateChanges, message = null) {
  dispatchEvent(new Event("datachange"));
  setSelection(stateChanges);
  showNotice(message);
}

// Parses "lat, lon" as {lat, lon}. Returns null if `text` is not a valid position.
export function parsePosition(text) {
  const match = text.match(/^\s*(-?\d+(?:\.\d+)?)(?:\s*[,;]\s*|\s+)(-?\d+(?:\.\d+)?)\s*$/);
  if (!match) return null;
  const lat = Number(match[1]);
  const lon = Number(match[2]);
  return Math.abs(lat) <= 90 && Math.abs(lon) <= 180 ? { lat, lon } : null;
}

function parseOptionalPosition(text) {
  const position = parsePosition(text);
  if (text && !position) {
    throw new RequestError("Enter lat and lon as two numbers, such as 45.7482, 4.8437.", "invalid_position");
  }
  return position;
}

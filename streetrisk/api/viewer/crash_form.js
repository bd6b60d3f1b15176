// The form of a crash file's import options, with a preview of the file's columns and values.

import { getAreaPath, runJob } from "./api.js";
import { createButton, createElement, createMutedText, createRow, createSelect } from "./dom.js";
import { FIELD_LABELS, labelParameters } from "./field_labels.js";
import { formatCount } from "./format.js";

const RULE_FIELDS = ["pedestrian", "fatal", "serious"];
const COLUMN_FIELDS = ["x", "y", "date", "id"];
const TEXT_FIELD_PLACEHOLDERS = {
  crs: "degrees, or EPSG:27700",
  date_format: "%d/%m/%Y",
  period: "2019-01-01..2021-06-30",
  sample: "1, for all crashes",
};
const SUBSET_OPTIONS = [
  ["", "all crashes"],
  ["severe", "only fatal and serious"],
  ["fatal", "only fatal"],
];
const NO_ID_OPTION = ["none", "none: each row is a crash"];
// The control character keeps this option value distinct from any column name.
const ALL_ROWS = "\u0001all";
const MAX_PREVIEW_VALUES = 30; // The service's limit for each column.

// `readOptions` are the {layer, crs} that the file needs. `onClose` receives a message, or null after "Back".
export async function renderCrashForm(areaName, file, readOptions, onClose) {
  const { columns } = await runJob(file.name, "v1/crashes/preview", Object.entries({ file, ...readOptions }));
  const columnOptions = [
    ["", "detect automatically"],
    ...columns.map(({ name, values }) => [name, `${name} (${values[0] ?? "empty"})`]),
  ];
  const dryRunOutput = createElement("div", { role: "status" });

  function runImport(extraFields) {
    const fields = [["file", file], ["layer", readOptions.layer], ...new FormData(form), ...extraFields];
    return runJob(file.name, `${getAreaPath(areaName)}/crashes`, fields);
  }

  async function showDryRun() {
    const report = await runImport([["dry_run", true]]);
    dryRunOutput.replaceChildren(renderFileReport(report.files[0]));
  }

  async function submitForm(event) {
    event.preventDefault();
    onClose(formatImportReport(await runImport([])));
  }

  const form = createElement(
    "form",
    { onsubmit: submitForm },
    createElement("h2", {}, file.name),
    RULE_FIELDS.map((name) => renderRulePicker(name, columns, columnOptions)),
    createElement("h3", {}, "Columns and options, if not detected"),
    createElement(
      "div",
      { class: "fields" },
      COLUMN_FIELDS.map((name) =>
        renderSelectField(name, name === "id" ? [...columnOptions, NO_ID_OPTION] : columnOptions),
      ),
      Object.keys(TEXT_FIELD_PLACEHOLDERS).map((name) => renderTextField(name, readOptions[name])),
      renderSelectField("only", SUBSET_OPTIONS),
    ),
    renderCheckbox("part", "true", `${FIELD_LABELS.part} of the same period and districts`),
    createRow(
      createButton("Check", showDryRun),
      createElement("button", { class: "primary" }, "Import"),
      createButton("Back", () => onClose(null)),
    ),
    dryRunOutput,
  );
  return form;
}

function renderSelectField(name, options) {
  const label = FIELD_LABELS[name];
  return createElement("label", {}, label, createSelect({ name, label, options }));
}

function renderTextField(name, value) {
  const input = createElement("input", { name, value, placeholder: TEXT_FIELD_PLACEHOLDERS[name] });
  return createElement("label", {}, FIELD_LABELS[name], input);
}

function renderCheckbox(name, value, label, checked = false) {
  return createElement("label", {}, createElement("input", { type: "checkbox", name, value, checked }), " ", label);
}

// Renders a column selector, and a checkbox for each value of the selected column. Each checked box submits one rule.
function renderRulePicker(fieldName, columns, columnOptions) {
  const label = `${FIELD_LABELS[fieldName]} are rows where`;
  const checkboxList = createElement("div", { class: "rule-values" });

  function showValues(columnName) {
    if (columnName === ALL_ROWS)
      return checkboxList.replaceChildren(renderCheckbox(fieldName, "all", "every row", true));
    const values = columns.find((column) => column.name === columnName)?.values ?? [];
    checkboxList.replaceChildren(
      ...values.map((value) => renderCheckbox(fieldName, `${columnName}=${value}`, `is ${value}`)),
    );
    if (values.length > 0 && values.every((value) => /^\d+$/.test(value))) {
      checkboxList.prepend(renderCheckbox(fieldName, `${columnName}>0`, "is more than 0"));
    }
    if (values.length === MAX_PREVIEW_VALUES) {
      checkboxList.append(createMutedText(`Only the ${MAX_PREVIEW_VALUES} most frequent values are shown.`));
    }
  }

  const options = fieldName === "pedestrian" ? [...columnOptions, [ALL_ROWS, "every row is one"]] : columnOptions;
  const columnSelect = createSelect({ label, options, onChange: showValues });
  columnSelect.classList.add("full-width");
  return [createElement("h3", {}, label), columnSelect, checkboxList];
}

function renderFileReport(fileReport) {
  const { lat, lon } = fileReport.first_position;
  const lines = [
    formatCrashCounts(fileReport),
    `The first is at ${lat}, ${lon}.`,
    ...Object.entries(fileReport.skipped).map(([reason, rows]) => `${formatCount(rows.length)} skipped: ${reason}`),
    ...fileReport.notes,
  ];
  return createElement(
    "ul",
    {},
    lines.map((line) => createElement("li", {}, labelParameters(line))),
  );
}

function formatImportReport(report) {
  const [fileReport] = report.files;
  const skippedCount = Object.values(report.skipped).flat().length;
  return [
    formatCrashCounts(fileReport),
    `${formatCount(report.new_crashes)} are new; ${formatCount(skippedCount)} rows were skipped.`,
    ...fileReport.notes.map((note) => labelParameters(note)),
  ].join(" ");
}

function formatCrashCounts({ crashes, period, pedestrian_crashes }) {
  return `${formatCount(crashes)} crashes in ${period}, ${formatCount(pedestrian_crashes)} with a pedestrian.`;
}

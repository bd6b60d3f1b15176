// The backtest panel: how well a fit of an area's earlier years predicts its later crashes.

import { fetchJson, getAreaPath } from "./api.js";
import { renderCaptureCurves } from "./charts.js";
import { createElement, createHeadline, createMutedText, createTable } from "./dom.js";
import { formatCount, formatPercent } from "./format.js";

const METHODS = [
  { key: "streetrisk", name: "streetrisk", colour: "#8f1530" },
  { key: "spf_eb", name: "Standard method", colour: "#414f9e", dashArray: "6 3" },
  { key: "history", name: "History alone", colour: "#566070", dashArray: "2 3" },
];

export async function renderBacktestPanel(area) {
  if (area.fit.no_backtest)
    return [createElement("h2", {}, "No backtest"), createElement("p", {}, area.fit.no_backtest)];
  const backtest = await fetchJson(`${getAreaPath(area.name)}/backtest`);
  const curves = METHODS.map((method) => ({ ...method, values: backtest.curves[method.key] }));
  const methodRows = METHODS.map(({ key, name }) => {
    const { value, interval } = backtest.methods[key].top10;
    return [name, formatPercent(value), interval.map(formatPercent).join(" to ")];
  });
  const calibrationRows = backtest.calibration.map((band) => [band.cells, Math.round(band.forecast), band.observed]);
  const crashCount = formatCount(backtest.test_crashes);
  return [
    createHeadline(
      formatPercent(backtest.methods.streetrisk.top10.value),
      "of later crashes fell in the top 10% of cells",
    ),
    createMutedText(
      `Fitted on ${backtest.fit} alone, and scored on the ${crashCount} pedestrian crashes of ${backtest.test}.`,
    ),
    createElement("h3", {}, "Share of later crashes captured"),
    renderCaptureCurves(backtest.curves.share_of_cells, curves),
    createElement("h3", {}, "In the top 10%, with 90% intervals"),
    createTable(methodRows),
    createElement("h3", {}, "Forecast and recorded crashes"),
    createTable([["Cells", "Forecast", "Recorded"], ...calibrationRows]),
  ];
}

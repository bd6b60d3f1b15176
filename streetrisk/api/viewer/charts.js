// SVG charts. All coordinates are in viewBox units.

import { createElement } from "./dom.js";
import { formatPercent, formatSeconds } from "./format.js";

const WIDTH = 360;

const createChart = (height, label, ...children) =>
  createElement("svg", { viewBox: `0 0 ${WIDTH} ${height}`, role: "img", "aria-label": label }, children);
const createText = (x, y, text, anchor = "middle") => createElement("text", { x, y, "text-anchor": anchor }, text);
const createHorizontalLine = (x1, x2, y, style) => createElement("line", { x1, x2, y1: y, y2: y, ...style });
const createPolyline = (points, style) =>
  createElement("polyline", { points: points.join(" "), fill: "none", ...style });
const getCurveStyle = ({ colour, dashArray }) => ({ stroke: colour, "stroke-width": 2, "stroke-dasharray": dashArray });

// `yearCounts` are [year, count] pairs.
export function renderYearBars(yearCounts) {
  const baseline = 72;
  const maxHeight = 56;
  const yearLabelWidth = 32;
  const spacing = Math.min(WIDTH / yearCounts.length, 60);
  const maxCount = Math.max(1, ...yearCounts.map(([, count]) => count));
  const bars = yearCounts.map(([year, count], index) => {
    const x = (index + 0.5) * spacing;
    const width = spacing * 0.7;
    const height = Math.max((maxHeight * count) / maxCount, 1);
    const hasYearLabel = index % Math.ceil(yearLabelWidth / spacing) === 0;
    return [
      createElement("rect", { x: x - width / 2, y: baseline - height, width, height, fill: "#3f4a56" }),
      createText(x, baseline - height - 4, count),
      hasYearLabel && createText(x, baseline + 14, year),
    ];
  });
  return createChart(90, yearCounts.map((pair) => pair.join(": ")).join(", "), bars);
}

// `curves` are {name, values, colour, dashArray}. `values` has the fraction of crashes for each of `cellFractions`.
export function renderCaptureCurves(cellFractions, curves) {
  const maxFraction = cellFractions.at(-1);
  const scaleX = (fraction) => 40 + (fraction / maxFraction) * (WIDTH - 56);
  const scaleY = (fraction) => 200 - fraction * 190;
  const gridLines = [0, 0.25, 0.5, 0.75, 1].map((fraction) => [
    createHorizontalLine(scaleX(0), scaleX(maxFraction), scaleY(fraction), { stroke: "#dfe3e9" }),
    createText(34, scaleY(fraction) + 4, formatPercent(fraction), "end"),
  ]);
  const tickLabels = cellFractions
    .filter((_, index) => index % 10 === 0)
    .map((fraction) => createText(scaleX(fraction), 216, formatPercent(fraction)));
  // Reversed, so that the first curve is drawn on top.
  const polylines = curves.toReversed().map((curve) => {
    const points = curve.values.map((value, index) => [scaleX(cellFractions[index]), scaleY(value)]);
    return createPolyline(points, getCurveStyle(curve));
  });
  const legend = curves.map((curve, index) => {
    const y = 112 + 16 * index;
    return [createHorizontalLine(205, 231, y, getCurveStyle(curve)), createText(237, y + 4, curve.name, "start")];
  });
  const axisTitle = createText(scaleX(maxFraction / 2), 233, "share of cells, the highest ranked first");
  const label = "Share of later crashes in the highest-ranked cells, by method";
  return createChart(236, label, gridLines, tickLabels, polylines, legend, axisTitle);
}

// Plots a clip's accident score over time, with its threshold and its accident time.
export function renderScoreCurve(clip) {
  const left = 32;
  const right = WIDTH - 2;
  const top = 8;
  const bottom = 108;
  const scaleX = (seconds) => left + (seconds / clip.duration_s) * (right - left);
  const scaleY = (score) => bottom - score * (bottom - top);
  const createGridLine = (score, dashArray) => [
    createHorizontalLine(left, right, scaleY(score), { stroke: "#c9cfd8", "stroke-dasharray": dashArray }),
    createText(left - 4, scaleY(score) + 4, Number(score.toFixed(2)), "end"),
  ];
  const createTimeMarker = (x) => createElement("line", { x1: x, x2: x, y1: bottom, y2: top, stroke: "#1c2430" });
  const points = clip.frames.map((frame) => [scaleX(frame.time_s), scaleY(frame.score)]);
  return createChart(
    126,
    "Accident score over time",
    createGridLine(0),
    createGridLine(1),
    createGridLine(clip.threshold, "4 3"),
    createText(left, bottom + 14, "0 s", "start"),
    createText(right, bottom + 14, formatSeconds(clip.duration_s), "end"),
    clip.accident_time_s != null && createTimeMarker(scaleX(clip.accident_time_s)),
    createPolyline(points, getCurveStyle({ colour: "#8f1530" })),
  );
}

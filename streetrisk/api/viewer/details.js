// The panels of a selected cell, site or corridor.

import { fetchJson, getAreaPath } from "./api.js";
import { renderYearBars } from "./charts.js";
import { renderClipList } from "./clips.js";
import { createElement, createHeadline, createMutedText, createTable } from "./dom.js";
import { formatInterval, formatPercent, formatRate } from "./format.js";
import { highlightFeature } from "./map.js";
import { renderUncalibratedWarning } from "./ranking.js";

const MAX_PANORAMAS = 6;

const fetchFeature = (layer, id) => fetchJson(`ogc/collections/${layer}/items/${encodeURIComponent(id)}`);
const fetchCell = (lat, lon) => fetchJson(`v1/risk?${new URLSearchParams({ lat, lon })}`);

// `position` is "lat,lon".
export async function renderCellPanel(position) {
  const cell = await fetchCell(...position.split(","));
  if (cell.expected_per_year == null) {
    return [createElement("h2", {}, "No data"), createElement("p", {}, cell.note), renderClipList(cell.clips)];
  }
  highlightFeature(await fetchFeature("cells", cell.h3));
  return [
    createElement("h2", {}, cell.site ? `Around ${cell.site.name}` : "Photographed spot"),
    createMutedText(`Cell ${cell.h3}. ${cell.note}`),
    renderEstimate(cell),
    renderFactors(cell.factors),
    await renderCellEvidence(cell),
  ];
}

export async function renderSitePanel(areaName, rank) {
  const feature = await fetchFeature("sites", `${areaName}.${rank}`);
  highlightFeature(feature);
  const { properties } = feature;
  const [page, cell] = await Promise.all([
    fetchJson(`${getAreaPath(areaName)}/sites?offset=${rank - 1}&limit=1`),
    fetchCell(properties.lat, properties.lon),
  ]);
  return [
    renderFeatureSummary(`Site ${rank}: ${properties.kind}`, properties),
    renderFactors(page.sites[0].factors),
    await renderCellEvidence(cell),
  ];
}

export async function renderCorridorPanel(areaName, rank) {
  const feature = await fetchFeature("corridors", `${areaName}.${rank}`);
  highlightFeature(feature);
  return renderFeatureSummary(`Corridor ${rank}`, feature.properties);
}

function renderFeatureSummary(subtitle, properties) {
  const interval = [properties.interval_low, properties.interval_high];
  return [
    createElement("h2", {}, properties.name),
    createMutedText(
      `${subtitle}, ${Math.round(properties.length_m)} m of street.`,
      properties.high_injury && " In the High Injury Network.",
    ),
    renderEstimate({ ...properties, interval, basis: properties.basis.split(" ") }),
  ];
}

function renderEstimate(estimate) {
  return [
    createHeadline(formatRate(estimate.expected_per_year), `${estimate.counted} a year`),
    !estimate.calibrated && renderUncalibratedWarning(),
    createTable([
      ["90% interval", formatInterval(estimate.interval)],
      estimate.percentile != null && ["Rank in its area", formatPercentile(estimate.percentile)],
      estimate.observed != null && [`Recorded in ${formatRate(estimate.years)} years`, estimate.observed],
      estimate.excess_per_year != null && ["Typical of similar sites, a year", formatRate(estimate.predicted_per_year)],
      estimate.fatal_or_serious_share != null && [
        "Expected fatal or serious",
        formatPercent(estimate.fatal_or_serious_share),
      ],
      ["Evidence", estimate.basis.join(", ")],
    ]),
  ];
}

function formatPercentile(percentile) {
  return percentile >= 50 ? `top ${formatRate(Math.max(100 - percentile, 0.1))}%` : "lower half";
}

function renderFactors(factors) {
  if (!factors.length) return null;
  return [
    createElement("h3", {}, "Associated factors"),
    createTable(factors.map(({ text, ratio }) => [text, `×${formatRate(ratio)}`])),
    createMutedText("Relative to the area's average site. These are associations, not causes."),
  ];
}

// Renders the cell's crashes by year, its panoramas and its clips.
async function renderCellEvidence(cell) {
  const countsByYear = cell.area ? await fetchJson(`${getAreaPath(cell.area)}/cells/${cell.h3}/crashes`) : {};
  const yearCounts = Object.entries(countsByYear);
  const panoramas = cell.panoramas.slice(0, MAX_PANORAMAS);
  return [
    yearCounts.length > 0 && [
      createElement("h3", {}, "Pedestrian crashes recorded in this cell"),
      renderYearBars(yearCounts),
    ],
    panoramas.length > 0 && [createElement("h3", {}, "Panoramas"), panoramas.map(renderPanorama)],
    renderClipList(cell.clips),
  ];
}

function renderPanorama({ id, file_name, captured_at, counts, collisions }) {
  const url = `v1/panoramas/${id}/image`;
  const detections = Object.entries(counts)
    .filter(([, count]) => count > 0)
    .map(([label, count]) => `${count} ${label.replaceAll("_", " ")}`);
  const captionParts = [
    captured_at?.slice(0, 10),
    detections.join(", ") || "no detections",
    `${formatRate(collisions.expected_per_year)} a year by ${collisions.method}`,
  ];
  const image = createElement("img", {
    src: url,
    loading: "lazy",
    alt: `${file_name ?? "A panorama"}, with its detections`,
  });
  return createElement(
    "figure",
    {},
    createElement("a", { href: url, target: "_blank" }, image),
    createElement("figcaption", { class: "muted" }, captionParts.filter(Boolean).join(" · ")),
  );
}

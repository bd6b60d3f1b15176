// The panels of an area's ranked sites or corridors, and of search results.

import { fetchJson, getAreaPath } from "./api.js";
import { createElement, createHeadline, createMutedText, createRow, createSelect, createWarning } from "./dom.js";
import { formatCount, formatInterval, formatRate } from "./format.js";
import { setSiteMarkers, zoomToBounds, zoomToPoint } from "./map.js";
import { setSelection, updateViewState } from "./state.js";

const MAX_LIST_ITEMS = 50;
const MAX_MARKERS = 10;
const LAYER_OPTIONS = [
  ["sites", "Sites"],
  ["corridors", "Corridors"],
];
const ORDER_OPTIONS = [
  ["expected", "by expected crashes"],
  ["excess", "by excess over similar sites"],
];

export function renderUncalibratedWarning() {
  return createWarning("Uncalibrated: no local crash records set this level. Use it to rank places, not to budget.");
}

export async function renderRankingPanel(area, state) {
  const { fit } = area;
  const layer = state.list === "corridors" ? "corridors" : "sites";
  // The excess exists only in a fit with crash records.
  const order = fit.years && state.order === "excess" ? "excess" : "expected";
  const page = await fetchJson(`${getAreaPath(area.name)}/${layer}?limit=${MAX_LIST_ITEMS}&order=${order}`);
  const items = page[layer];
  setSiteMarkers(layer === "sites" ? items.slice(0, MAX_MARKERS) : []);
  return [
    createHeadline(formatRate(fit.expected_per_year), `${fit.counted} expected a year`),
    createMutedText(
      `On ${formatCount(fit.street_km)} km of street`,
      fit.period && `, from the records of ${fit.period}`,
      `. High Injury Network: ${fit.high_injury_network.headline}.`,
    ),
    !fit.calibrated && renderUncalibratedWarning(),
    !area.fit_is_current && createWarning("Files were added or removed after this fit. Fit again under Add data."),
    createRow(
      renderStateSelect("list", "List", LAYER_OPTIONS, layer),
      fit.years && renderStateSelect("order", "Order", ORDER_OPTIONS, order),
    ),
    renderRankedList(area.name, items, `${order}_per_year`),
  ];
}

export async function renderSearchPanel(area, query) {
  const sites = await fetchJson(`${getAreaPath(area.name)}/search?${new URLSearchParams({ q: query })}`);
  setSiteMarkers(sites);
  return [
    createElement("h2", {}, `Highest sites for “${query}”`),
    sites.length
      ? renderRankedList(area.name, sites, "expected_per_year")
      : createMutedText("No street of this area has that name."),
  ];
}

function renderStateSelect(stateKey, label, options, selectedValue) {
  return createSelect({ label, options, selectedValue, onChange: (value) => updateViewState({ [stateKey]: value }) });
}

// `items` are sites or corridors, and `valueField` is the field to show beside each.
function renderRankedList(areaName, items, valueField) {
  const listItems = items.map((item, index) => {
    const observedText = item.observed == null ? "" : `${item.observed} recorded · `;
    const details = createElement(
      "span",
      { class: "muted" },
      observedText,
      `expected ${formatInterval(item.interval)} a year`,
    );
    const button = createElement(
      "button",
      { onclick: () => (item.site ? selectSite(item) : selectCorridor(areaName, item)) },
      createElement("span", { class: "rank-badge" }, index + 1),
      createElement("span", {}, item.name, details),
      createElement("b", {}, formatRate(item[valueField])),
    );
    return createElement("li", {}, button);
  });
  return createElement("ol", { class: "ranking" }, listItems);
}

function selectSite({ site, lon, lat }) {
  setSelection({ site });
  zoomToPoint(lon, lat);
}

async function selectCorridor(areaName, { corridor }) {
  setSelection({ corridor });
  const { geometry } = await fetchJson(`ogc/collections/corridors/items/${encodeURIComponent(areaName)}.${corridor}`);
  const bounds = new maplibregl.LngLatBounds();
  for (const point of geometry.coordinates.flat()) bounds.extend(point);
  zoomToBounds(bounds);
}

// The map: its layers, markers and click handling.

import { fetchJson, toAbsoluteUrl } from "./api.js";
import { createElement, getElement } from "./dom.js";
import { updateLegend } from "./legend.js";
import { selectPosition, setSelection, updateViewState } from "./state.js";
import { updateStreetLabels } from "./street_labels.js";

const LAYER_LABELS = {
  cells: "Cells",
  sites: "Sites, when zoomed in",
  corridors: "High Injury Network",
  crashes: "Pedestrian crashes",
  panoramas: "Panoramas",
  clips: "Clips, red with an accident",
};
const TILED_LAYERS = Object.keys(LAYER_LABELS).filter((layer) => layer !== "clips");
const CLICKABLE_LAYERS = ["clips", "panoramas", "corridors", "sites"];
const DEFAULT_LAYERS = "cells,sites,panoramas,clips";
const SORT_FIELDS = { sites: "expected_per_year", corridors: "expected_per_km_year" };
const TOP_AREA_SORT_OFFSET = 1e6; // Greater than any value of a sort field.
const CLICK_TOLERANCE_PX = 5;
const MAX_MOBILE_WIDTH_PX = 760; // The breakpoint in viewer.css.
const DETAIL_ZOOM = 16;
const CLIP_PAGE_SIZE = 1000;
const EMPTY_COLLECTION = { type: "FeatureCollection", features: [] };
const CLIPS_LAYER = {
  id: "clips",
  type: "circle",
  source: "clips",
  paint: {
    "circle-radius": 7,
    "circle-color": ["case", ["get", "accident"], "#e0182d", "#ffffff"],
    "circle-stroke-color": "#1c2430",
    "circle-stroke-width": 2,
  },
};
const SELECTION_LAYER = {
  id: "selection",
  type: "line",
  source: "selection",
  paint: {
    "line-color": "#0b63ce",
    "line-width": 3,
    "line-gap-width": ["match", ["geometry-type"], ["LineString", "MultiLineString"], 9, 0],
  },
  layout: { "line-cap": "round", "line-join": "round" },
};

let map;
let topAreaName;
let siteMarkers = [];

const getTileUrl = (layer) => toAbsoluteUrl(`tiles/${layer}/{z}/{x}/{y}.mvt`);

export async function createMap() {
  const style = await fetchStyle();
  map = new maplibregl.Map({
    container: "map",
    style,
    hash: "map",
    maxZoom: 19,
    dragRotate: false,
    attributionControl: { compact: false },
  });
  map.touchZoomRotate.disableRotation();
  map.addControl(new maplibregl.NavigationControl({ showCompass: false }));
  map.addControl(new maplibregl.ScaleControl());
  map.on("click", (event) => selectAtPixel(event.point));
  map.on("dataloading", () => getElement("map").setAttribute("aria-busy", "true"));
  map.on("idle", () => {
    updateStreetLabels(map);
    updateLegend(map, style.metadata["streetrisk:legend"]);
    getElement("map").setAttribute("aria-busy", "false");
  });
  const canvas = map.getCanvas();
  canvas.setAttribute("aria-label", "Map. Arrow keys move it, plus and minus zoom, and Enter selects its centre.");
  canvas.addEventListener("keydown", (event) => {
    if (event.key === "Enter") selectAtPixel(map.project(map.getCenter()));
  });
  getElement("legend-panel").open = innerWidth > MAX_MOBILE_WIDTH_PX;
  getElement("layer-toggles").append(...Object.keys(LAYER_LABELS).map(renderLayerToggle));
  await map.once("style.load");
}

// Returns the service's style, plus the layers that only the viewer draws.
async function fetchStyle() {
  const style = await fetchJson("tiles/style.json");
  for (const layer of TILED_LAYERS) style.sources[layer].tiles = [getTileUrl(layer)];
  style.sources.clips = { type: "geojson", data: EMPTY_COLLECTION };
  style.sources.selection = { type: "geojson", data: EMPTY_COLLECTION };
  style.layers.push(CLIPS_LAYER, SELECTION_LAYER);
  return style;
}

function renderLayerToggle(layer) {
  const checkbox = createElement("input", { type: "checkbox", name: layer, onchange: saveVisibleLayers });
  return createElement("label", {}, checkbox, LAYER_LABELS[layer]);
}

function saveVisibleLayers() {
  const checkboxes = [...getElement("layer-toggles").querySelectorAll(":checked")];
  updateViewState({ layers: checkboxes.map((checkbox) => checkbox.name).join(",") });
}

// `layerList` is comma-separated.
export function setVisibleLayers(layerList = DEFAULT_LAYERS) {
  const visibleLayers = layerList.split(",");
  for (const checkbox of getElement("layer-toggles").querySelectorAll("input")) {
    checkbox.checked = visibleLayers.includes(checkbox.name);
    map.setLayoutProperty(checkbox.name, "visibility", checkbox.checked ? "visible" : "none");
  }
}

// Where areas overlap, this area's streets are drawn on top and receive clicks.
export function setTopArea(areaName = "") {
  if (areaName === topAreaName) return;
  topAreaName = areaName;
  const sortOffset = ["case", ["==", ["get", "area"], areaName], TOP_AREA_SORT_OFFSET, 0];
  for (const [layer, field] of Object.entries(SORT_FIELDS)) {
    map.setLayoutProperty(layer, "line-sort-key", ["+", ["get", field], sortOffset]);
  }
}

export function reloadTiles() {
  for (const layer of TILED_LAYERS) map.getSource(layer).setTiles([getTileUrl(layer)]);
}

export async function reloadClips() {
  const clips = [];
  let page;
  do {
    page = await fetchJson(`v1/clips?limit=${CLIP_PAGE_SIZE}&after=${clips.at(-1)?.id ?? ""}`);
    clips.push(...page.clips);
  } while (page.next);
  const features = clips
    .filter((clip) => clip.h3)
    .map(({ lon, lat, accident_time_s }) => ({
      type: "Feature",
      geometry: { type: "Point", coordinates: [lon, lat] },
      properties: { lon, lat, accident: accident_time_s != null },
    }));
  map.getSource("clips").setData({ type: "FeatureCollection", features });
}

function selectAtPixel(pixel) {
  const feature = findFeatureAtPixel(pixel);
  const layer = feature?.layer.id;
  const { area, site, corridor, lat, lon } = feature?.properties ?? {};
  if (layer === "clips") return selectPosition(lat, lon);
  if (site) return setSelection({ area, site });
  if (corridor) return setSelection({ area, corridor });
  const coordinates = layer === "panoramas" ? feature.geometry.coordinates : map.unproject(pixel).wrap().toArray();
  selectPosition(coordinates[1].toFixed(6), coordinates[0].toFixed(6));
}

// Returns a feature of the topmost layer at `pixel`, preferring one of the top area.
function findFeatureAtPixel({ x, y }) {
  const box = [
    [x - CLICK_TOLERANCE_PX, y - CLICK_TOLERANCE_PX],
    [x + CLICK_TOLERANCE_PX, y + CLICK_TOLERANCE_PX],
  ];
  const features = map.queryRenderedFeatures(box, { layers: CLICKABLE_LAYERS });
  const topFeature = features[0];
  return (
    features.find(({ layer, properties }) => layer.id === topFeature.layer.id && properties.area === topAreaName) ??
    topFeature
  );
}

// A `feature` of null removes the highlight.
export function highlightFeature(feature) {
  map.getSource("selection").setData(feature ?? EMPTY_COLLECTION);
}

export function zoomToBounds(bounds) {
  map.fitBounds(bounds, { padding: 24, maxZoom: DETAIL_ZOOM, animate: false });
}

export function zoomToPoint(lon, lat) {
  map.easeTo({ center: [lon, lat], zoom: Math.max(DETAIL_ZOOM, map.getZoom()) });
}

// Replaces the numbered markers with those of `sites`, which are in rank order.
export function setSiteMarkers(sites) {
  for (const marker of siteMarkers) marker.remove();
  siteMarkers = sites.map((site, index) => {
    const selectSite = (event) => {
      event.stopPropagation();
      setSelection({ site: site.site });
    };
    // The first three markers are drawn above the others.
    const style = `z-index: ${index < 3 ? 1 : 0}`;
    const element = createElement(
      "button",
      { class: "rank-badge", title: site.name, tabindex: -1, style, onclick: selectSite },
      index + 1,
    );
    return new maplibregl.Marker({ element }).setLngLat([site.lon, site.lat]).addTo(map);
  });
}

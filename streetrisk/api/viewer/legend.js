// The legend, which shows only the scales and colour ramps of the features in view.

import { createElement, createMutedText, getElement } from "./dom.js";

// `legend` is the style's "streetrisk:legend" metadata.
export function updateLegend(map, legend) {
  const features = map.queryRenderedFeatures({ layers: ["cells", "sites", "corridors"] });
  const hasLayer = (layer) => features.some((feature) => feature.layer.id === layer);
  const hasCalibrated = features.some((feature) => feature.properties.calibrated === true);
  const hasUncalibrated = features.some((feature) => feature.properties.calibrated === false);
  const ramps = [hasCalibrated && legend.calibrated, hasUncalibrated && legend.uncalibrated].filter(Boolean);
  // The scale of sites replaces that of cells.
  const layers = [["sites", "cells"].find(hasLayer), hasLayer("corridors") && "corridors"].filter(Boolean);
  const content = createElement(
    "div",
    {},
    layers.map((layer) => renderScale(legend.scales[layer], ramps)),
    renderEntry([legend.no_data], "No data: unknown, not safe"),
    hasUncalibrated && createMutedText("Blue is uncalibrated: no local crash records set its level."),
  );
  getElement("legend").replaceChildren(content);
}

function renderScale({ unit, labels }, ramps) {
  const entries = labels.map((label, index) =>
    renderEntry(
      ramps.map((ramp) => ramp[index]),
      label,
    ),
  );
  return [createMutedText(`Expected pedestrian ${unit}`), entries.reverse()];
}

function renderEntry(colours, label) {
  const swatches = colours.map((colour) => createElement("span", { class: "swatch", style: `background: ${colour}` }));
  return createElement("div", { class: "legend-entry" }, swatches, label);
}

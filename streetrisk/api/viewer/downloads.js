// The download panel: an area's export files, and the URLs of its layers for GIS tools.

import { getAreaPath, toAbsoluteUrl } from "./api.js";
import { createButton, createElement, createMutedText, createRow, showNotice } from "./dom.js";

const FORMAT_LABELS = { gpkg: "GeoPackage", geojson: "GeoJSON", parquet: "Parquet", csv: "CSV", pmtiles: "PMTiles" };

export function renderDownloadsPanel(area) {
  const areaPath = getAreaPath(area.name);
  const layers = ["cells", "sites", "corridors"];
  if (area.crash_files.length > 0) layers.push("crashes");
  const reportLink = createElement("a", { href: `${areaPath}/report`, target: "_blank" }, "Open the printable report");
  return [
    createElement("p", {}, reportLink),
    layers.map((layer) => renderLayerDownloads(areaPath, layer)),
    createElement("h3", {}, "All layers, with their attributes"),
    createRow(
      renderCopyButton("Copy OGC API Features URL", "ogc"),
      renderCopyButton("Copy style URL", "tiles/style.json?plain=true"),
    ),
    createMutedText(
      "In QGIS, add a Vector Tile connection with a layer's URL and the style URL, ",
      "or a WFS / OGC API connection with the OGC URL.",
    ),
  ];
}

function renderLayerDownloads(areaPath, layer) {
  const links = Object.entries(FORMAT_LABELS).map(([format, label]) => {
    const href = `${areaPath}/export?layer=${layer}&format=${format}`;
    return createElement("a", { href, download: "", "aria-label": `${layer} as ${label}` }, label);
  });
  const tilePath = `tiles/${layer}/{z}/{x}/{y}`;
  return [
    createElement("h3", {}, layer),
    createRow(links),
    createRow(
      renderCopyButton("Copy URL for QGIS", `${tilePath}.mvt`),
      renderCopyButton("Copy URL for ArcGIS", `${tilePath}.png`),
    ),
  ];
}

function renderCopyButton(text, path) {
  return createButton(text, () => copyUrl(toAbsoluteUrl(path)));
}

async function copyUrl(url) {
  try {
    await navigator.clipboard.writeText(url);
    showNotice(`Copied: ${url}`);
  } catch {
    // The clipboard is available only in a secure context, and the user can deny access to it.
    showNotice(`Copy this: ${url}`);
  }
}

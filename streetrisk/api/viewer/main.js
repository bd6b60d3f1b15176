// The entry point. Renders the side panel whenever the view state in the URL changes.
//
// Other modules signal with events on `window`: "viewchange" after a change to the view state, "datachange" after a
// change to stored data, and "zoomtoarea" to fit the map to the current area.

import { fetchJson } from "./api.js";
import { renderBacktestPanel } from "./backtest.js";
import { renderClipPanel } from "./clips.js";
import { renderCellPanel, renderCorridorPanel, renderSitePanel } from "./details.js";
import {
  addListener,
  createElement,
  createWarning,
  flattenChildren,
  getElement,
  showErrors,
  showNotice,
} from "./dom.js";
import { renderDownloadsPanel } from "./downloads.js";
import { RequestError } from "./errors.js";
import {
  createMap,
  highlightFeature,
  reloadClips,
  reloadTiles,
  setSiteMarkers,
  setTopArea,
  setVisibleLayers,
  zoomToBounds,
  zoomToPoint,
} from "./map.js";
import { renderRankingPanel, renderSearchPanel } from "./ranking.js";
import { getViewState, selectPosition, setSelection } from "./state.js";
import { addDroppedFile, parsePosition, renderDataPanel } from "./uploads.js";

// The tabs that need a fitted area. The other one is "data".
const FIT_TAB_RENDERERS = {
  ranking: renderRankingPanel,
  backtest: renderBacktestPanel,
  downloads: renderDownloadsPanel,
};

let areasPromise;
let renderPromise;
// The serialised view state of the latest render. Null forces the next one.
let renderKey;

// Also forces the next render, since every view depends on the areas.
function reloadAreas() {
  areasPromise = fetchJson("v1/areas").then((body) => body.areas);
  renderKey = null;
}

// Returns the area in the URL, or else the most recently fitted one, or else the first.
async function getCurrentArea() {
  const areas = await areasPromise;
  const fittedAreas = areas.filter((area) => area.fit).sort((a, b) => b.fit.fitted_at.localeCompare(a.fit.fitted_at));
  return areas.find((area) => area.name === getViewState().area) ?? fittedAreas[0] ?? areas[0];
}

async function renderView() {
  // The camera and the visible layers do not affect the panel.
  const { map: _camera, layers, ...state } = getViewState();
  setVisibleLayers(layers);
  const key = JSON.stringify(state);
  if (key === renderKey) return;
  renderKey = key;

  const areas = await areasPromise;
  const area = await getCurrentArea();
  const tab = resolveTab(area, state.tab);
  updateNavigation(areas, area, tab);
  highlightFeature(null);
  setTopArea(area?.name);
  if (!area?.fit) setSiteMarkers([]);

  const selectionPanel = renderSelectionPanel(area, state);
  const backButton =
    selectionPanel && createElement("button", { class: "back-button", onclick: () => setSelection({}) }, "← Back");
  let content;
  try {
    content = await (selectionPanel ?? renderTabPanel(tab, area, areas, state));
  } catch (error) {
    if (!(error instanceof RequestError)) throw error;
    // A URL can refer to a deleted site or clip. The previous panel must not stay on screen in its place.
    content = createWarning(error.message);
  }
  // A later render may have started during the requests.
  if (key === renderKey) replacePanelContent([backButton, content]);
}

function resolveTab(area, requestedTab) {
  if (!area?.fit || requestedTab === "data") return "data";
  return Object.hasOwn(FIT_TAB_RENDERERS, requestedTab) ? requestedTab : "ranking";
}

function updateNavigation(areas, currentArea, currentTab) {
  const areaSelect = getElement("area");
  areaSelect.replaceChildren(
    ...areas.map(({ name }) => createElement("option", { selected: name === currentArea.name }, name)),
  );
  areaSelect.hidden = !areas.length;
  for (const button of getElement("tabs").children) {
    button.setAttribute("aria-current", button.dataset.tab === currentTab);
    button.disabled = !currentArea?.fit && button.dataset.tab !== "data";
  }
}

function renderTabPanel(tab, area, areas, state) {
  return tab === "data" ? renderDataPanel(area, { hasAreas: areas.length > 0 }) : FIT_TAB_RENDERERS[tab](area, state);
}

// Returns a promise of the panel, or null if nothing is selected.
function renderSelectionPanel(area, { at: position, site, corridor, q: query, clip }) {
  if (clip) return renderClipPanel(clip);
  if (position) return renderCellPanel(position);
  if (!area?.fit) return null;
  if (site) return renderSitePanel(area.name, site);
  if (corridor) return renderCorridorPanel(area.name, corridor);
  return query ? renderSearchPanel(area, query) : null;
}

// Keeps the keyboard focus in the panel, and on the same select element if the new content has it.
function replacePanelContent(children) {
  const panel = getElement("content");
  const hadFocus = panel.contains(document.activeElement);
  const focusedLabel = document.activeElement.getAttribute("aria-label");
  panel.replaceChildren(...flattenChildren(children));
  panel.scrollTop = 0;
  if (!hadFocus) return;
  const selects = [...panel.querySelectorAll("select")];
  const focusTarget = selects.find((select) => select.getAttribute("aria-label") === focusedLabel) ?? panel;
  focusTarget.focus();
}

async function zoomToArea() {
  const area = await getCurrentArea();
  const { bounds } = await fetchJson(`tiles/cells.json?${new URLSearchParams(area?.fit ? { area: area.name } : {})}`);
  if (bounds) zoomToBounds(bounds);
}

async function submitSearch(event) {
  event.preventDefault();
  const query = getElement("query").value.trim();
  const position = parsePosition(query);
  if (position) {
    zoomToPoint(position.lon, position.lat);
    selectPosition(position.lat, position.lon);
  } else if ((await getCurrentArea())?.fit) {
    setSelection({ q: query.length > 1 ? query : null });
  } else {
    showNotice("Street names can be searched once an area is fitted.");
  }
}

function openTab(tab) {
  // The crash form replaces the data panel without a change to the view state.
  if (!getElement("area-name")) renderKey = null;
  showNotice(null);
  setSelection({ tab });
}

async function handleDragEvent(event) {
  event.preventDefault();
  document.body.classList.toggle("drag-over", event.type === "dragover");
  const files = event.type === "drop" ? [...event.dataTransfer.files] : [];
  if (files.length > 1) {
    showNotice("Drop one file at a time.", { isError: true });
  } else if (files.length === 1) {
    openTab("data");
    await renderPromise;
    await addDroppedFile(files[0]);
  }
}

function startRender() {
  renderPromise = renderView();
  return renderPromise;
}

function addListeners() {
  addListener(window, "viewchange", startRender);
  addListener(window, "hashchange", startRender);
  addListener(window, "zoomtoarea", zoomToArea);
  addListener(window, "datachange", async () => {
    reloadAreas();
    reloadTiles();
    await reloadClips();
  });
  addListener(window, "keydown", (event) => {
    if (event.key === "Escape") setSelection({});
  });
  for (const eventType of ["dragover", "dragleave", "drop"]) addListener(window, eventType, handleDragEvent);
  addListener(getElement("tabs"), "click", ({ target }) => {
    if (target.dataset.tab) openTab(target.dataset.tab);
  });
  addListener(getElement("area"), "change", async ({ target }) => {
    setSelection({ area: target.value });
    await zoomToArea();
  });
  addListener(getElement("search"), "submit", submitSearch);
}

async function startViewer() {
  // Read before the map exists, because MapLibre then writes its camera to the URL.
  const hasCameraInUrl = "map" in getViewState();
  reloadAreas();
  await createMap();
  addListeners();
  if (!hasCameraInUrl) await zoomToArea();
  await startRender();
  await reloadClips();
}

showErrors(startViewer);

// Street name labels, as HTML markers. MapLibre's symbol layers would need font files from the network.

import { createElement } from "./dom.js";

const MIN_ZOOM = 13;
const MAX_LABELS = 16;
const RADIUS_PX_PER_CHARACTER = 3.2;
const MIN_LINE_LENGTH_PX = 3;

let labelMarkers = [];

// Labels the highest-ranked stretches in view, once for each street and without overlaps.
export function updateStreetLabels(map) {
  for (const marker of labelMarkers) marker.remove();
  labelMarkers = [];
  if (map.getZoom() < MIN_ZOOM) return;
  const occupiedCircles = listRankBadgeCircles(map.getContainer());
  const stretches = map
    .queryRenderedFeatures({ layers: ["streets"] })
    .filter(({ properties }) => properties.kind === "stretch")
    .sort((a, b) => b.properties.percentile - a.properties.percentile);
  for (const { properties, geometry } of stretches) {
    const street = parseStreetName(properties.name);
    if (!street) continue;
    const line = geometry.type === "LineString" ? geometry.coordinates : geometry.coordinates[0];
    const start = map.project(line[0]);
    const end = map.project(line.at(-1));
    const centre = start.add(end).div(2);
    const radius = street.length * RADIUS_PX_PER_CHARACTER;
    const hasConflict = occupiedCircles.some(
      (other) => other.street === street || other.centre.dist(centre) < other.radius + radius,
    );
    if (hasConflict || start.dist(end) < MIN_LINE_LENGTH_PX) continue;
    const rotation = (Math.atan((end.y - start.y) / (end.x - start.x)) * 180) / Math.PI;
    const element = createElement("span", { class: "street-label" }, street);
    labelMarkers.push(new maplibregl.Marker({ element, rotation }).setLngLat(map.unproject(centre)).addTo(map));
    occupiedCircles.push({ street, centre, radius });
    if (labelMarkers.length === MAX_LABELS) break;
  }
}

// Returns "A" for a site name such as "A, between B and C", or null for an unnamed street or one with no cross street.
// Tiles have no separate street field. The names come from geo/streets/sites.py.
function parseStreetName(siteName) {
  const [street, crossStreets] = siteName.split(/, (?=from |between |near )/);
  return crossStreets && !/^unnamed/i.test(street) ? street : null;
}

// Returns the {centre, radius} of each site marker, in map pixels.
function listRankBadgeCircles(container) {
  const origin = container.getBoundingClientRect();
  return [...container.querySelectorAll(".rank-badge")].map((badge) => {
    const { x, y, width } = badge.getBoundingClientRect();
    const radius = width / 2;
    return { centre: new maplibregl.Point(x - origin.x + radius, y - origin.y + radius), radius };
  });
}

// The view state. It is stored in the URL fragment, with MapLibre's `map` parameter, so that a link restores the view.

// `at` is a cell's "lat,lon", and `q` is a search query.
const EMPTY_SELECTION = { at: null, site: null, corridor: null, q: null, clip: null };

export const getViewState = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

// Merges `changes` into the state. A value of null removes its key.
export function updateViewState(changes) {
  const parameters = Object.entries({ ...getViewState(), ...changes })
    .filter(([, value]) => value != null)
    .map(([name, value]) => `${name}=${encodeValue(value)}`);
  history.pushState(null, "", `#${parameters.join("&")}`);
  dispatchEvent(new Event("viewchange"));
}

// Clears the selection, and then applies `changes`.
export const setSelection = (changes) => updateViewState({ ...EMPTY_SELECTION, ...changes });
export const selectPosition = (lat, lon) => setSelection({ at: `${lat},${lon}` });

// MapLibre's parameter needs its slashes unescaped, and commas are easier to read that way.
const encodeValue = (value) => encodeURIComponent(value).replaceAll("%2F", "/").replaceAll("%2C", ",");

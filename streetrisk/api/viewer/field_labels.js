// The labels of form fields, and their use in the service's messages.

export const FIELD_LABELS = {
  area: "Area name",
  layer: "Layer or sheet",
  crs: "Coordinate system",
  position: "lat, lon",
  projection: "Projection",
  lat: "lat",
  lon: "lon",
  x: "Longitude or x",
  y: "Latitude or y",
  date: "Date or year",
  date_format: "Date format",
  id: "Crash id",
  pedestrian: "Pedestrian crashes",
  fatal: "Fatal crashes",
  serious: "Serious crashes",
  sample: "Sample fraction",
  only: "Crashes included",
  period: "Period",
  part: "Complements other files",
};

// Replaces `name` and `name=value` in `text` with the field's label, for each of `parameters` that has a field.
// A report's notes list no parameters, so the default is all fields.
export function labelParameters(text, parameters = Object.keys(FIELD_LABELS)) {
  return text.replace(/`(\w+)(?:=([^`]*))?`/g, (match, name, value) => {
    if (!parameters.includes(name) || !Object.hasOwn(FIELD_LABELS, name)) return match;
    const label = `“${FIELD_LABELS[name]}”`;
    return value === undefined ? label : `${label} = ${value}`;
  });
}

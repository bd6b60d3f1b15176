// Number formats.

// Two significant digits are all that the width of the estimates' intervals justifies.
export const formatRate = (value) =>
  value.toLocaleString("en", { maximumSignificantDigits: Math.abs(value) < 100 ? 2 : 3 });
export const formatInterval = (interval) => interval.map(formatRate).join(" to ");
export const formatCount = (value) => Math.round(value).toLocaleString("en");
export const formatPercent = (fraction) => `${Math.round(fraction * 100)}%`;
export const formatSeconds = (seconds) => `${seconds.toFixed(1)} s`;

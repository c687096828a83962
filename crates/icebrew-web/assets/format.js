const NONE = "–";
const orNone = (format) => (value) => (value === null || value === undefined ? NONE : format(value));

export const count = orNone((value) => value.toLocaleString("en"));
export const percent = (share) => share.toLocaleString("en", { style: "percent", maximumSignificantDigits: 3 });
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const words = (name) => name.replaceAll("_", " ");
export const text = orNone((value) => value || NONE);

/** With all its digits, so that a value just under a bound never looks equal to it. NaN and infinities come as text. */
export const measured = orNone((value) =>
  typeof value === "string" ? value : value.toLocaleString("en", { maximumSignificantDigits: 8, maximumFractionDigits: 0, roundingPriority: "morePrecision" }));

export const bytes = orNone((size) => {
  const step = Math.min(5, Math.floor(Math.log10(Math.max(size, 1)) / 3));
  return `${(size / 1000 ** step).toFixed(step ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB", "PB"][step]}`;
});

export const instant = orNone((time) => `${new Date(time).toISOString().slice(0, 19).replace("T", " ")} UTC`);

export const ago = orNone((time) => {
  const minutes = (Date.now() - new Date(time)) / 60_000;
  const [size, unit] = [[1440, "day"], [60, "hour"], [1, "minute"]].find(([size]) => minutes >= size) ?? [];
  return unit ? `${plural(Math.floor(minutes / size), unit)} ago` : "just now";
});

export const addDays = (day, days) => new Date(Date.parse(day.slice(0, 10)) + days * 86_400_000).toISOString().slice(0, 10);
export const fileName = (location) => location.split("/").at(-1);

const TONES = {
  good: ["built", "passed", "success", "frozen", "dropped"],
  warn: ["stale", "up_for_retry", "blocked", "upstream_failed", "no_data"],
  bad: ["held_back", "missing", "changed", "failed", "error"],
  busy: ["running", "deferred", "up_for_reschedule", "queued"],
};
export const tone = (state) => Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? "idle";

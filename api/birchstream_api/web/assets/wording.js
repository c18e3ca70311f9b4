// Values as the pages show them.

export const METHODS = {
  kmeans: "k-means",
  bisecting: "bisecting k-means",
  minibatch: "mini-batch k-means",
  hierarchical: "hierarchical",
  divisive: "divisive",
  cure: "CURE",
  dbscan: "DBSCAN",
};

const formats = new Map();

/** Making a format takes far longer than using one. */
function withDecimals(value, fewest, most) {
  const key = `${fewest}-${most}`;
  const options = { minimumFractionDigits: fewest, maximumFractionDigits: most, signDisplay: "negative" };
  if (!formats.has(key)) formats.set(key, new Intl.NumberFormat("en", options));
  return formats.get(key).format(value);
}

/** Three or more digits: enough to show a tenth of the `spread` between this value and its like. */
export function number(value, spread = 0) {
  if (!Number.isFinite(value)) return "–";
  if (Math.abs(value) <= spread * 1e-6) return "0";
  const lead = Math.floor(Math.log10(Math.abs(value)));
  const digits = Math.min(Math.max(3, spread ? lead - Math.floor(Math.log10(spread)) + 2 : 0), 15);
  if (lead <= -5 || lead >= 15) return value.toPrecision(digits).replace(/\.?0*e/, "e");
  return withDecimals(value, 0, Math.max(digits - 1 - lead, 0));
}

/** A mean among its like: all get the same decimals, enough to show a tenth of their column's `spread`. */
export function aligned(value, spread) {
  const decimals = Math.max(1 - Math.floor(Math.log10(spread)), 0);
  if (decimals > 6 || Math.abs(value) >= 1e15) return number(value, spread);
  return withDecimals(value, decimals, decimals);
}

/** A count or a weight. */
export const amount = (value) => (value >= 10 ? withDecimals(value, 0, 0) : number(value));

export function compact(value) {
  const isLong = value >= 1000 && value < 1e15;
  return isLong ? value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 }) : number(value);
}

export const counted = (count, one, many = `${one}s`) => `${amount(count)} ${count === 1 ? one : many}`;

export const percent = (share) => (share > 0 && share < 0.001 ? "<0.1%" : `${(100 * share).toFixed(1)}%`);

export const wholePercent = (share) => (share > 0 && share < 0.01 ? "<1%" : `${Math.round(100 * share)}%`);

/** As "33.869° S, 151.209° E": to about 100 m. */
export function coordinates([latitude, longitude]) {
  const degrees = (value, ahead, behind) => `${withDecimals(Math.abs(value), 3, 3)}° ${value < 0 ? behind : ahead}`;
  return `${degrees(latitude, "N", "S")}, ${degrees(longitude, "E", "W")}`;
}

export const clusterName = (id) => (id < 0 ? "Noise" : `Cluster ${id}`);

export function clipped(text, width) {
  const characters = [...text];
  return characters.length <= width ? text : `${characters.slice(0, width - 1).join("")}…`;
}

/** The time of day, with the date if that is not today. */
export function clock(seconds) {
  const time = new Date(1000 * seconds);
  const isToday = time.toDateString() === new Date().toDateString();
  const date = isToday ? {} : { month: "short", day: "numeric" };
  return time.toLocaleTimeString("en", { ...date, hourCycle: "h23" });
}

/** How the clusters were found, as "k-means · k chosen automatically". */
export function recipe(result) {
  const rules = { auto: "k chosen automatically", diameter: "k chosen by average diameter" };
  const parts = [
    METHODS[result.method] ?? result.method,
    rules[result.k_choice?.rule],
    result.eps && `eps ${number(result.eps)}${result.metric === "haversine" ? " km" : ""}`,
    result.metric !== "euclidean" && `${result.metric} metric`,
    `${counted(result.columns.length, "column")}${result.scale === "none" ? "" : ", standardised"}`,
  ];
  return parts.filter(Boolean).join(" · ");
}

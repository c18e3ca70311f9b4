// Clusters in words: the list beside the map, and a card for each.

import { chip, tinted } from "./colours.js";
import { element } from "./dom.js";
import { amount, clipped, clusterName, coordinates, counted, percent, wholePercent } from "./wording.js";

const ORDINARY = "Near the overall means";
const LONGEST_SUMMARY = 80;

export function clusterList({ clusters, result }, picked) {
  const clustered = clusters.reduce((sum, { share }) => sum + share, 0);
  const size = clusters.reduce((sum, cluster) => sum + cluster.size, 0);
  const noise = { id: -1, share: clustered ? (result.noise * clustered) / size : 1 };
  const rows = result.noise ? [...clusters, noise] : clusters;
  const largest = Math.max(...rows.map(({ share }) => share));
  return rows.map((cluster) => {
    const { id, share } = cluster;
    const summary = cluster === noise ? "Noise, in no cluster" : summaryOf(cluster, result);
    return element(
      "button.cluster",
      { "data-cluster": id, "aria-pressed": String(id === picked), style: tinted(id), title: summary },
      chip(id),
      element("span.summary", cluster.texts ? clipped(summary, LONGEST_SUMMARY) : summary),
      element("span.share", percent(share)),
      bar(share / largest),
    );
  });
}

/** `sizesAreRows` is false if they are weights, as in a stream that forgets. */
export function card(cluster, result, sizesAreRows) {
  const { id, size, share, common_values: common, typical } = cluster;
  return element(
    "article.card",
    { style: tinted(id) },
    element(
      "header",
      chip(id),
      element("h3", clusterName(id)),
      element("span.muted", sizesAreRows ? counted(size, "row") : `weight ${amount(size)}`),
      element("span.share", percent(share)),
    ),
    description(cluster, result),
    common.length > 0 && [heading("Common values", true), element("ul", common.map(commonLine))],
    typical.length > 0 && element("details", element("summary", "Typical rows"), typicalTable(typical)),
  );
}

function description({ center, texts, traits }, { metric }) {
  if (metric === "haversine") return [heading("Centre"), element("p", coordinates(center))];
  if (texts?.length) return [heading("Typical text"), element("ul", texts.map((text) => element("li.text", text)))];
  if (texts) return [heading("Typical text"), element("p.muted", "None is kept with these embeddings")];
  return [
    heading("Set apart by", traits.length > 0),
    traits.length ? element("ul", traits.map(traitLine)) : element("p.muted", ORDINARY),
  ];
}

/** A place, a typical row's text, or traits, as "High dep_delay, arr_delay · low distance". */
function summaryOf({ id, center, texts, traits }, { metric }) {
  if (metric === "haversine") return `Around ${coordinates(center)}`;
  if (texts) return texts[0] ?? clusterName(id);
  const groups = [...Map.groupBy(traits, ({ direction }) => direction)];
  const text = groups
    .map(([direction, like]) => `${direction} ${like.map(({ column }) => column).join(", ")}`)
    .join(" · ");
  return text ? text[0].toUpperCase() + text.slice(1) : ORDINARY;
}

function heading(title, hasFigures) {
  return element("h4", title, hasFigures && element("span", "Here against overall"));
}

function bar(share) {
  return element("span.bar", { style: `--filled: ${100 * share}%` });
}

function traitLine({ column, direction, text }) {
  const [, value, overall] = text.match(/: (\S+) against (\S+) overall$/);
  return element(
    "li.fact",
    element("span.name", { title: column }, column),
    " ",
    element(`span.direction.${direction}`, direction),
    " ",
    element("span.figures", element("b", value), ` against ${overall}`),
  );
}

function commonLine({ column, value, share, overall }) {
  return element(
    "li.fact",
    element("span.name", { title: `${column}: ${value}` }, element("span.muted", column), " ", value),
    " ",
    element("span.figures", element("b", wholePercent(share)), ` against ${wholePercent(overall)}`),
  );
}

function typicalTable(lines) {
  const row = ([name, ...cells]) =>
    element(
      "tr",
      element("th", { scope: "row" }, name),
      cells.map((cell) => element("td", cell)),
    );
  return element("div.scroll", { tabindex: 0 }, element("table.typical", element("tbody", lines.map(row))));
}

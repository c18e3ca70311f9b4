// How a stream changes: its ingest rate, its clusters' sizes over time, and its events.

import { chip, colourOf, themed } from "./colours.js";
import { byId, element, fill } from "./dom.js";
import { panel } from "./panels.js";
import { plot } from "./plot.js";
import { amount, clock, clusterName } from "./wording.js";

const RATE_SECONDS = 180;
const SMOOTHING_SECONDS = 3;
const MOST_BANDS = 30;
const MOST_CHIPS = 8;
const COUNT_AXIS = { nticks: 5, separatethousands: true };

/** Rows a second, from the row counts that the page has seen of one stream. */
export class RateMeter {
  #counts = [];
  samples = [];

  get latest() {
    return this.samples.at(-1)?.rate;
  }

  record(rows, time) {
    this.#counts = this.#counts.filter((count) => count.rows <= rows && count.time > time - RATE_SECONDS);
    const since = this.#counts.findLast((count) => count.time <= time - SMOOTHING_SECONDS) ?? this.#counts[0];
    if (since && time - since.time > 0.5) this.samples.push({ time, rate: (rows - since.rows) / (time - since.time) });
    this.samples = this.samples.filter((sample) => sample.time > time - RATE_SECONDS);
    this.#counts.push({ time, rows });
  }
}

export function layOutActivity() {
  byId("activity").append(
    panel("Cluster sizes", "sizes", "div.chart"),
    panel("Ingest rate", "rate", "div.chart"),
    panel("Events", "events", "ul"),
  );
  fill(byId("rate-note"), "Rows a second, while this page is open.");
  fill(byId("events-note"), "Births, splits, merges and ends, newest first.");
}

export function drawRate({ samples }) {
  const color = themed("accent");
  const trace = {
    mode: "lines",
    x: samples.map(({ time }) => localTime(time)),
    y: samples.map(({ rate }) => rate),
    line: { color, width: 2 },
    fill: "tozeroy",
    fillcolor: `${color}22`,
    hoverinfo: "text",
    text: samples.map(({ time, rate }) => `<b>${amount(rate)} rows a second</b><br>${clock(time)}`),
  };
  const range = [0, 1.3 * Math.max(...trace.y, 1)];
  const now = Date.now() / 1000;
  const xaxis = timeAxis(Math.min(samples[0]?.time ?? now, now - 20), samples.at(-1)?.time ?? now);
  plot(byId("rate"), [trace], { xaxis, yaxis: { range, ...COUNT_AXIS }, hovermode: "x" });
}

export function drawSizes(history, forgets) {
  const peaks = new Map();
  for (const { ids, sizes } of history) ids.forEach((id, at) => peaks.set(id, Math.max(peaks.get(id) ?? 0, sizes[at])));
  const shown = [...peaks.keys()].sort((a, b) => peaks.get(b) - peaks.get(a)).slice(0, MOST_BANDS);
  // One refresh has no width, so it is drawn as the last few seconds.
  const points = history.length === 1 ? [{ ...history[0], time: history[0].time - 10 }, ...history] : history;
  const x = points.map(({ time }) => localTime(time));
  const times = points.map(({ time }) => clock(time));
  const bands = shown
    .sort((a, b) => a - b)
    .map((id) => {
      const y = points.map(({ ids, sizes }) => sizes[ids.indexOf(id)] ?? 0);
      const text = y.map((size, at) => `<b>${clusterName(id)}</b><br>${amount(size)} at ${times[at]}`);
      const style = { mode: "lines", line: { width: 0 }, fillcolor: `${colourOf(id)}d9` };
      return { ...style, x, y, text, hoverinfo: "text", stackgroup: "sizes" };
    });
  const xaxis = points.length ? timeAxis(points[0].time, points.at(-1).time) : { visible: false };
  plot(byId("sizes"), bands, { xaxis, yaxis: COUNT_AXIS });
  const which = peaks.size > shown.length ? `the ${shown.length} largest clusters` : "each cluster";
  fill(byId("sizes-note"), forgets ? `Weight of ${which}; old rows fade.` : `Rows in ${which}.`);
}

export function drawEvents(events) {
  const lines = events
    .toReversed()
    .map((event) => element("li", element("span.what", eventWords(event)), element("time", clock(event.time))));
  fill(byId("events"), lines.length ? lines : element("li.muted", "Nothing has changed yet."));
}

function eventWords({ type, clusters }) {
  const words = (text) => element("span", text);
  const chips = (ids) => [...ids.slice(0, MOST_CHIPS).map(chip), ids.length > MOST_CHIPS && words("…")];
  const [first, ...others] = clusters;
  if (type === "split") return [...chips(others), words(" split from "), chip(first)];
  if (type === "merged") return [...chips(others), words(" merged into "), chip(first)];
  return [...chips(clusters), words(type === "born" ? " appeared" : " vanished")];
}

/** Plotly knows no time zones, and shows a time as it is written. */
function localTime(seconds) {
  const offset = new Date(1000 * seconds).getTimezoneOffset();
  return new Date(1000 * (seconds - 60 * offset)).toISOString().slice(0, -1);
}

function timeAxis(start, end) {
  const tickformat = end - start < 600 ? "%H:%M:%S" : end - start < 86_400 ? "%H:%M" : "%b %-d %H:%M";
  return { type: "date", range: [start, end].map(localTime), tickformat, nticks: 3, tickangle: 0, showgrid: false };
}

// The map of entries and centres.

import { AxisChoice } from "./axes.js";
import { colourOf, themed } from "./colours.js";
import { byId, fill } from "./dom.js";
import { plain, plot } from "./plot.js";
import { amount, clusterName, counted, number, percent } from "./wording.js";

const MOST_LABELLED = 40;
const TRAIL_POINTS = 30;
const TAIL_SHARE = 0.005;
// Wide enough for most labels, since Plotly draws every point again if it must widen one.
const MAP_MARGIN = { l: 64, r: 16, t: 16, b: 52 };
const MAP_TOOLS = {
  displayModeBar: "hover",
  modeBarButtons: [["zoom2d", "pan2d", "autoScale2d", "toImage"]],
  doubleClick: "autosize",
  toImageButtonOptions: { filename: "clusters", scale: 2 },
};

export class ClusterMap {
  #node = byId("map");
  #frames = [];
  #zoom = [];
  #showsAll = false;
  #isHeld = false;
  #isStale = false;
  #listeners;

  constructor({ onAxes, onPick, onStale }) {
    this.axes = new AxisChoice(byId("across"), byId("up"), () => {
      [this.#frames, this.#zoom, this.#showsAll] = [[], [], false];
      onAxes();
    });
    this.#listeners = {
      plotly_click: ({ points }) => onPick(points[0].customdata),
      plotly_relayout: (change) => {
        const ranges = ["xaxis", "yaxis"].map((axis) => [0, 1].map((end) => change[`${axis}.range[${end}]`]));
        this.#zoom = ranges.map((range, index) => (range[0] === undefined ? this.#zoom[index] : range));
        if (!change["xaxis.autorange"]) return;
        [this.#frames, this.#zoom, this.#showsAll] = [[], [], true];
        onStale();
      },
    };
    this.#node.addEventListener("pointerdown", () => (this.#isHeld = true));
    const release = () => {
      this.#isHeld = false;
      if (this.#isStale) setTimeout(onStale);
    };
    for (const end of ["pointerup", "pointercancel"]) addEventListener(end, release);
  }

  forget() {
    this.axes.forget();
    this.#isStale = false;
    [this.#frames, this.#zoom, this.#showsAll] = [[], [], false];
  }

  /** `history` gives each centre a trail. A redraw would break off a drag, so it waits for its end. */
  draw(view, picked, history) {
    const axes = this.axes.resolve(view);
    this.#isStale = this.#isHeld;
    if (this.#isHeld || axes.some((axis) => !axis.values)) return;
    const count = Math.min(...axes.map((axis) => axis.values.length));
    const [xaxis, yaxis] = axes.map((axis, index) => {
      const centres = view.clusters.map(({ center }) => axis.place(center));
      const values = axis.values.slice(0, count);
      // Of a sample, which is drawn by weight, each entry stands for about as many rows.
      const weights = count < view.result.entries ? values.map(() => 1) : view.entries.weights;
      const framed = [...centres, ...(this.#showsAll ? values : bulk(values, weights, centres))];
      this.#frames[index] = steadyFrame(framed, this.#frames[index]);
      const range = [...(this.#zoom[index] ?? this.#frames[index])];
      const remark = (this.#node.offsetWidth > 600 && axis.remark) || "";
      return { title: plain(axis.title + remark, 80), type: "linear", range, fixedrange: false };
    });
    const isNew = !this.#node.data;
    const traces = [
      ...entryTraces(view.entries, axes, count, picked),
      ...trailTraces(view.clusters, axes, history),
      centreTrace(
        view.clusters.toSorted((a, b) => (a.id === picked) - (b.id === picked)),
        axes,
        picked,
      ),
    ];
    // On a touch screen, a drag must scroll the page.
    const dragmode = matchMedia("(pointer: coarse)").matches ? false : "zoom";
    plot(this.#node, traces, { xaxis, yaxis, dragmode, margin: MAP_MARGIN }, MAP_TOOLS);
    if (isNew) for (const [event, listener] of Object.entries(this.#listeners)) this.#node.on(event, listener);

    const entries = counted(view.result.entries, "entry", "entries");
    const shown = count < view.result.entries ? `${amount(count)} of the ${entries}` : entries;
    const isOut = (value, index) => value < this.#frames[index][0] || value > this.#frames[index][1];
    const beyond = view.entries.clusters.slice(0, count).filter((_, at) => axes.some((a, i) => isOut(a.values[at], i)));
    const rest = beyond.length ? ` Double-click for ${amount(beyond.length)} more, far out.` : "";
    fill(byId("map-note"), `${shown}, sized by rows.${rest}`);
  }
}

/** The ends of the values, without a thin tail that would squeeze all the rest into a corner. */
function bulk(values, weights, centres) {
  const order = [...values.keys()].sort((a, b) => values[a] - values[b]);
  const tail = TAIL_SHARE * weights.reduce((sum, weight) => sum + weight, 0);
  const inner = [order, order.toReversed()].map((entries) => {
    let passed = 0;
    return values[entries.find((entry) => (passed += weights[entry]) >= tail)];
  });
  const width = Math.max(...inner, ...centres) - Math.min(...inner, ...centres);
  return [order[0], order.at(-1)].map((entry, end) =>
    width && Math.abs(values[entry] - inner[end]) > width / 2 ? inner[end] : values[entry],
  );
}

/** The previous range while it still suits the values, so that clusters move and the axes do not. */
function steadyFrame(values, previous) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  if (previous && previous[0] < low && high < previous[1] && high - low > 0.6 * (previous[1] - previous[0])) {
    return previous;
  }
  const margin = 0.06 * (high - low || Math.abs(high) || 1);
  return [low - margin, high + margin];
}

/** A trace for each colour, since Plotly is slow with a colour for each point, and with many traces. */
function entryTraces({ clusters, weights }, [across, up], count, picked) {
  const heavy = weights.toSorted((a, b) => a - b)[Math.floor(0.98 * (weights.length - 1))] || 1;
  const largest = Math.min(Math.max(420 / Math.sqrt(count), 5), 11);
  const traces = new Map();
  for (let entry = 0; entry < count; entry++) {
    const id = clusters[entry];
    const [color, opacity] = [colourOf(id), picked === null || picked === id ? 0.62 : 0.08];
    if (!traces.has(color + opacity)) {
      const marker = { color, opacity, size: [], line: { width: 0 } };
      traces.set(color + opacity, {
        mode: "markers",
        x: [],
        y: [],
        text: [],
        customdata: [],
        hoverinfo: "text",
        marker,
      });
    }
    const trace = traces.get(color + opacity);
    trace.x.push(across.values[entry]);
    trace.y.push(up.values[entry]);
    trace.customdata.push(id);
    trace.text.push(`<b>${clusterName(id)}</b><br>An entry of weight ${amount(weights[entry])}`);
    trace.marker.size.push(largest * (0.25 + 0.75 * Math.sqrt(Math.min(weights[entry] / heavy, 2))));
  }
  return [...traces.values()];
}

function trailTraces(clusters, [across, up], history) {
  if (clusters.length > MOST_LABELLED) return [];
  return clusters.map(({ id, center }) => {
    const past = history.slice(-TRAIL_POINTS).map(({ ids, centers }) => centers[ids.indexOf(id)]);
    const path = [...past.filter(Boolean), center];
    const line = { color: themed("text"), width: 1.5, shape: "spline" };
    return { mode: "lines", x: path.map(across.place), y: path.map(up.place), line, opacity: 0.55, hoverinfo: "skip" };
  });
}

function centreTrace(clusters, axes, picked) {
  const isLabelled = ({ id }) => clusters.length <= MOST_LABELLED || id === picked;
  const place = (axis, { center }) => `<br>${plain(axis.title)}: ${number(axis.place(center), axis.spread)}`;
  const [x, y] = axes.map((axis) => clusters.map(({ center }) => axis.place(center)));
  return {
    mode: "markers+text",
    x,
    y,
    cliponaxis: false,
    customdata: clusters.map(({ id }) => id),
    text: clusters.map((cluster) => (isLabelled(cluster) ? String(cluster.id) : "")),
    textfont: { color: "#fff", size: 11, weight: 700 },
    hoverinfo: "text",
    hovertext: clusters.map((cluster) => {
      const places = axes.map((axis) => place(axis, cluster)).join("");
      return `<b>${clusterName(cluster.id)}</b> · ${plain(percent(cluster.share))}${places}`;
    }),
    marker: {
      color: clusters.map(({ id }) => colourOf(id)),
      size: clusters.map((cluster) => (isLabelled(cluster) ? 21 + 3 * String(cluster.id).length : 7)),
      opacity: clusters.map(({ id }) => (picked === null || picked === id ? 1 : 0.3)),
      line: { color: themed("surface"), width: clusters.length <= MOST_LABELLED ? 2.5 : 1 },
    },
  };
}

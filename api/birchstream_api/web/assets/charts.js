// The heat map, the curve behind k, and the dendrogram. Each returns its caption.

import { colourOf, themed } from "./colours.js";
import { plain, plot } from "./plot.js";
import { aligned, amount, clusterName, compact, counted, number } from "./wording.js";

const HEAT_COLUMNS = 30;
const HEAT_ROW_PIXELS = 28;
const DIGIT_PIXELS = 7;
const HEAT_LIMIT = 2;

export function drawHeatMap(node, { result, clusters, ranked, means, spreads }) {
  const columns = ranked.slice(0, HEAT_COLUMNS);
  // A stream's rows would swap places at each refresh.
  if (result.version !== null) columns.sort((a, b) => a - b);
  const table = (cell) => columns.map((column) => clusters.map((cluster) => cell(cluster, column)));
  const mean = (cluster, column) => aligned(cluster.center[column], spreads[column]);
  const cellPixels = (node.offsetWidth - 110) / clusters.length;
  const gap = cellPixels > 12 ? 2 : 0;
  const step = Math.ceil((18 + 9 * String(clusters.at(-1).id).length) / cellPixels);
  const ticked = [...clusters.keys()].filter((index) => index % step === 0);
  node.style.height = `${Math.max(HEAT_ROW_PIXELS * columns.length + 40, 190)}px`;
  const text = table(mean);
  const heat = {
    type: "heatmap",
    z: table((cluster, column) => cluster.scores[column]),
    zmin: -HEAT_LIMIT,
    zmax: HEAT_LIMIT,
    colorscale: ["cold", "grid", "warm"].map((name, index) => [index / 2, themed(name)]),
    showscale: false,
    xgap: gap,
    ygap: 2,
    text,
    texttemplate: text.flat().every((label) => DIGIT_PIXELS * label.length <= cellPixels) ? "%{text}" : "",
    textfont: { color: themed("text"), size: 12 },
    hoverinfo: "text",
    hovertext: table((cluster, column) => {
      const figures = `${mean(cluster, column)} against ${aligned(means[column], spreads[column])} overall`;
      return `<b>${clusterName(cluster.id)}</b><br>${plain(result.columns[column])}: ${figures}`;
    }),
  };
  const label = ({ id }) => `<span style="color:${colourOf(id)}">●</span> ${id}`;
  const names = columns.map((column) => plain(result.columns[column], node.offsetWidth < 500 ? 14 : 28));
  const bare = { showgrid: false, ticks: "", tickfont: { color: themed("text") } };
  plot(node, [heat], {
    xaxis: {
      ...bare,
      side: "top",
      automargin: false,
      tickangle: 0,
      tickvals: ticked,
      ticktext: ticked.map((index) => label(clusters[index])),
    },
    margin: { l: 8, r: 0, t: 26, b: 0 },
    yaxis: { ...bare, autorange: "reversed", tickvals: [...columns.keys()], ticktext: names },
  });
  const which = ranked.length > columns.length ? `the ${columns.length} columns that differ most` : "each column";
  return `Each cluster's mean of ${which}: blue below the overall mean, red above.`;
}

export function drawCurve(node, { result: { k_choice: choice } }) {
  const isAuto = choice.rule === "auto";
  const [measure, title] = isAuto ? ["sse", "Squared error (SSE)"] : ["average_diameter", "Average diameter"];
  const curve = choice.curve.toSorted((a, b) => a.k - b.k);
  const trace = (points, style) => ({
    x: points.map(({ k }) => k),
    y: points.map((point) => point[measure]),
    hoverinfo: "text",
    hovertext: points.map((point) => {
      const score = point.score === null ? "" : `<br>Knee score: ${number(point.score)}`;
      return `<b>k = ${point.k}</b><br>${title}: ${number(point[measure])}${score}`;
    }),
    cliponaxis: false,
    ...style,
  });
  const color = themed("accent");
  const chosen = {
    mode: "markers+text",
    text: `  k = ${choice.k}`,
    textposition: "top right",
    textfont: { color: themed("text"), weight: 600 },
    marker: { color, size: 13, line: { color: themed("surface"), width: 2 } },
  };
  const line = { mode: curve.length > 40 ? "lines" : "lines+markers", line: { color, width: 2 }, marker: { size: 5 } };
  const tickvals = [1, 10, 100, 1000, 10000].flatMap((power) => [power, 2 * power, 5 * power]);
  const type = isAuto && curve.every((point) => point[measure] > 0) ? "log" : "linear";
  plot(
    node,
    [
      trace(curve, line),
      trace(
        curve.filter(({ k }) => k === choice.k),
        chosen,
      ),
    ],
    {
      xaxis: { title: "Clusters (k)", type: "log", tickvals },
      yaxis: { title, type, ...(type === "log" && logTicks(curve.map((point) => point[measure]))) },
    },
  );
  return `${isAuto ? "The error" : "The diameter"} falls as k grows. The choice is where it stops falling sharply.`;
}

/** Five round values, evenly apart. Plotly's own labels on a log axis crowd, and differ in size. */
function logTicks(values) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const digits = high / low > 30 ? 1 : 2;
  const tickvals = [0, 0.25, 0.5, 0.75, 1].map((part) => Number((low * (high / low) ** part).toPrecision(digits)));
  return { tickvals, ticktext: tickvals.map(compact) };
}

export function drawDendrogram(node, { dendrogram: branches, result }) {
  const lines = new Map();
  for (const parent of branches) {
    for (const child of parent.children.map((index) => branches[index])) {
      const color = colourOf(child.cluster);
      if (!lines.has(color))
        lines.set(color, { mode: "lines", x: [], y: [], line: { color, width: 1.6 }, hoverinfo: "skip" });
      lines.get(color).x.push(child.position, child.position, parent.position, null);
      lines.get(color).y.push(child.height, parent.height, parent.height, null);
    }
  }
  const joints = {
    mode: "markers",
    x: branches.map(({ position }) => position),
    y: branches.map(({ height }) => height),
    marker: { color: branches.map(({ cluster }) => colourOf(cluster)), size: 4 },
    hoverinfo: "text",
    hovertext: branches.map(({ cluster, weight, height, children }) => {
      const name = cluster < 0 ? "Several clusters" : clusterName(cluster);
      return `<b>${name}</b><br>Weight ${amount(weight)}${children.length ? `<br>Joined at ${number(height)}` : ""}`;
    }),
  };
  const [within, between] = [true, false].map((isWithin) =>
    branches.filter(({ cluster }) => cluster >= 0 === isWithin).map(({ height }) => height),
  );
  const [below, above] = [Math.max(...within), Math.min(...between)];
  const hasCut = Number.isFinite(above - below) && below < above;
  const [y0, line] = [(below + above) / 2, { color: themed("muted"), width: 1, dash: "4px,4px" }];
  plot(node, [...lines.values(), joints], {
    xaxis: { visible: false },
    yaxis: { title: "Distance" },
    shapes: hasCut ? [{ type: "line", xref: "paper", x0: 0, x1: 1, y0, y1: y0, line }] : [],
  });
  const cut = hasCut ? ` The dashed line cuts it into ${counted(result.k, "cluster")}.` : "";
  return `The top ${counted((branches.length - 1) / 2, "merge")} of the tree.${cut}`;
}

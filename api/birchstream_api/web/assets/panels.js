// The panels that the report and the dashboard share. They fill the elements #overview and #detail.

import { card, clusterList } from "./cards.js";
import { drawCurve, drawDendrogram, drawHeatMap } from "./charts.js";
import { onSchemeChange } from "./colours.js";
import { byId, element, fill, onPress } from "./dom.js";
import { ClusterMap } from "./map.js";
import { amount, counted } from "./wording.js";

const CARDS_A_PAGE = 12;
const MOST_NAMES = 40;
const SCALES = {
  none: "Columns count in their own units.",
  standard: "Each column was divided by its spread. The figures here are in the data's own units.",
  cosine: "Only a row's direction counts. The figures here are those of rows of length 1.",
  haversine: "Distances are measured on the globe. The figures here are in degrees.",
};

export class Panels {
  #view = null;
  #history = [];
  #picked = null;
  #cardCount = CARDS_A_PAGE;

  /** `onAxes` is called when the map needs other columns. */
  constructor(onAxes = () => {}) {
    layOut();
    this.map = new ClusterMap({
      onAxes: () => {
        this.#drawOverview();
        onAxes();
      },
      onPick: (id) => this.#pick(id),
      onStale: () => this.#drawOverview(),
    });
    onPress("cluster", (id) => this.#pick(Number(id)));
    onPress("more", () => {
      this.#cardCount *= 4;
      this.#drawCards();
    });
    const redraw = () => this.#view && byId("overview").offsetWidth && this.show(this.#view, this.#history);
    onSchemeChange(redraw);
    // Labels are fitted to the width.
    let waiting;
    addEventListener("resize", () => {
      clearTimeout(waiting);
      waiting = setTimeout(redraw, 200);
    });
  }

  /** Start afresh, for another stream. */
  forget() {
    [this.#view, this.#picked, this.#cardCount] = [null, null, CARDS_A_PAGE];
    this.map.forget();
  }

  show(view, history = []) {
    [this.#view, this.#history] = [view, history];
    if (!view.entries.clusters.includes(this.#picked)) this.#picked = null;
    const charts = [
      ["heat", drawHeatMap, view.clusters.length],
      ["curve", drawCurve, view.result.k_choice?.curve.length],
      ["dendrogram", drawDendrogram, view.dendrogram],
    ];
    // Panels share rows, so all must be in place before one measures its width.
    for (const [id, , exists] of charts) byId(id).parentElement.hidden = !exists;
    fill(
      byId("warnings"),
      view.result.warnings.map((warning) => element("p.notice", warning)),
    );
    fill(byId("inputs"), inputFacts(view.result));
    this.#drawOverview();
    this.#drawCards();
    for (const [id, draw, exists] of charts) if (exists) fill(byId(`${id}-note`), draw(byId(id), view));
  }

  #pick(id) {
    this.#picked = id === this.#picked ? null : id;
    this.#drawOverview();
    this.#drawCards();
  }

  #drawOverview() {
    const { clusters, result } = this.#view;
    const which = clusters.length < result.k ? `The ${amount(clusters.length)} largest. ` : "";
    fill(byId("list-note"), `${which}Pick one to find it on the map.`);
    fill(byId("list"), clusterList(this.#view, this.#picked));
    this.map.draw(this.#view, this.#picked, this.#history);
  }

  #drawCards() {
    const { clusters, result } = this.#view;
    const weight = clusters.reduce((sum, { size }) => sum + size, result.noise);
    const shown = clusters.filter(({ id }, index) => index < this.#cardCount || id === this.#picked);
    const rest = clusters.length - shown.length;
    fill(
      byId("cards"),
      shown.map((cluster) => card(cluster, result, weight === result.rows)),
    );
    fill(byId("more"), rest > 0 && element("button", { "data-more": "" }, `Show more (${amount(rest)} left)`));
  }
}

/** The figures at the top of a page, from pairs of a name and a value, with an optional remark. */
export function tiles(figures) {
  return figures.map(([name, value, remark]) =>
    element(
      "div.tile",
      element("dt", name),
      element("dd", element("b", value), remark && element("span.muted", remark)),
    ),
  );
}

export const silhouetteFigure = ({ silhouette }) => ["Silhouette", silhouette?.toFixed(2) ?? "–", "1 is best"];

/** A titled panel, whose body has this id and whose caption has the id ID-note. */
export function panel(title, id, body, ...tools) {
  const heading = element("div", element("h2", title), element("p.note", { id: `${id}-note` }));
  return element(`section.panel.${id}-panel`, element("header", heading, ...tools), element(body, { id }));
}

function layOut() {
  const axis = (id, label) => element("label.field", label, element("select", { id }));
  byId("overview").append(
    element("div", { id: "warnings" }),
    element(
      "div.map-row",
      panel("Map", "map", "div.chart", element("div.tools", axis("across", "Across"), axis("up", "Up"))),
      panel("Clusters", "list", "div"),
    ),
  );
  byId("detail").append(
    element("div.cards", { id: "cards" }),
    element("div", { id: "more" }),
    element(
      "div.row",
      panel("Columns by cluster", "heat", "div.chart"),
      panel("How k was chosen", "curve", "div.chart"),
      panel("Dendrogram", "dendrogram", "div.chart"),
    ),
    panel("What went in, and what did not", "inputs", "dl"),
  );
}

function inputFacts(result) {
  const names = (columns) => [
    ...columns.slice(0, MOST_NAMES).map((name) => element("code", name)),
    columns.length > MOST_NAMES && element("span.muted", `and ${amount(columns.length - MOST_NAMES)} more`),
  ];
  const reasons = Map.groupBy(Object.keys(result.left_out), (name) => result.left_out[name]);
  const skipped = `${counted(result.skipped_rows, "row")}, for a missing or unusable value in a clustered column.`;
  const facts = [
    ["Clustered", names(result.columns)],
    ...[...reasons].map(([reason, columns], at) => [
      at ? "" : "Left out",
      [...names(columns), element("span.muted", reason)],
    ]),
    ["Skipped", result.skipped_rows ? skipped : "No rows."],
    ["Scale", SCALES[result.metric] ?? SCALES[result.scale]],
  ];
  return facts.flatMap(([name, fact]) => [element("dt", name), element("dd", fact)]);
}

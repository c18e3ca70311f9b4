// What runs across and up the map. An axis is a column's position, as text, or "pc0" or "pc1".

import { element, fill } from "./dom.js";
import { clipped, wholePercent } from "./wording.js";

const COMPONENTS = ["pc0", "pc1"];
const WEIGHT = "weight";

export class AxisChoice {
  #selects;
  #columns = null;
  #loadings = [];

  constructor(across, up, onChange) {
    this.#selects = [across, up];
    for (const select of this.#selects) select.addEventListener("change", onChange);
  }

  get chosen() {
    return this.#selects.map((select) => select.value);
  }

  forget() {
    this.#columns = null;
    this.#loadings = [];
  }

  /** Each axis as its `title`, the entries' `values` on it, and a function to `place` a centre on it. */
  resolve(view) {
    const columns = JSON.stringify(view.result.columns);
    if (columns !== this.#columns) this.#offer(view);
    this.#columns = columns;
    return this.chosen.map((axis) => {
      if (COMPONENTS.includes(axis)) return this.#component(view, COMPONENTS.indexOf(axis));
      if (axis === WEIGHT)
        return { title: "Rows in the entry", values: view.entries.weights, place: () => 0, spread: 0 };
      const [title, spread] = [view.result.columns[axis], view.spreads[axis]];
      return { title, values: view.entries.column(axis), place: (center) => center[axis], spread };
    });
  }

  #offer(view) {
    const { columns } = view.result;
    const option = (value, label) => element("option", { value }, clipped(label, 40));
    const component = (value, rank) => option(value, `Component ${rank + 1}`);
    firstAxes(view).forEach((axis, index) => {
      fill(
        this.#selects[index],
        view.entries.components && element("optgroup", { label: "Principal components" }, COMPONENTS.map(component)),
        element(
          "optgroup",
          { label: "Columns" },
          columns.map((name, column) => option(column, name)),
        ),
        columns.length === 1 && option(WEIGHT, "Rows in the entry"),
      );
      this.#selects[index].value = axis;
    });
  }

  #component({ entries: { components }, means, spreads, result, embedded }, rank) {
    // A component's sign is arbitrary. It keeps that of the last refresh, or the map would flip.
    const agreement = components.loadings[rank].reduce((sum, v, i) => sum + v * (this.#loadings[rank]?.[i] ?? 0), 0);
    const sign = agreement < 0 ? -1 : 1;
    const loadings = (this.#loadings[rank] = components.loadings[rank].map((loading) => sign * loading));
    const pull = (column) => Math.abs(loadings[column] * spreads[column]);
    const leading = [...means.keys()].sort((a, b) => pull(b) - pull(a)).slice(0, 2);
    const names = leading.map((column) => clipped(result.columns[column], 16)).join(", ");
    return {
      title: `Component ${rank + 1}`,
      remark: ` · ${wholePercent(components.shares[rank])} of variance${embedded ? "" : ` · led by ${names}`}`,
      values: components.scores[rank].map((score) => sign * score),
      place: (center) => loadings.reduce((sum, loading, i) => sum + loading * (center[i] - means[i]), 0),
      spread: 0,
    };
  }
}

function firstAxes({ result: { columns, metric } }) {
  if (metric === "haversine") return [1, 0];
  if (columns.length === 1) return [0, WEIGHT];
  return columns.length <= 3 ? [0, 1] : COMPONENTS;
}

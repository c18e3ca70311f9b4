// Following one stream: its latest view, and its history and events so far.

import { call } from "./api.js";
import { relabelled } from "./relabel.js";
import { readView } from "./view.js";

const MOST_REFRESHES = 240;
const MOST_EVENTS = 100;

export class Watch {
  view = null;
  history = [];
  events = [];
  #eventVersion = 0;
  #asked = null;

  constructor(name) {
    this.name = name;
    this.path = `streams/${encodeURIComponent(name)}`;
  }

  /** Fetch what is new of a listed stream, with the `changes` previewed. Returns whether to redraw. */
  async refresh(stream, changes, axes) {
    const query = { ...changes, ...axes };
    const asking = JSON.stringify([stream.version, stream.settings, query]);
    // Rows that fade with time change the clusters, but not the version.
    if (asking === this.#asked && !stream.settings.half_life_seconds) return false;
    let view;
    try {
      view = await call(`${this.path}/view?${new URLSearchParams(query)}`);
    } catch (error) {
      // The same question would get the same refusal.
      this.#asked = error.status === 422 ? asking : null;
      throw error;
    }
    await Promise.all([this.#readHistory(), this.#readEvents()]);
    view &&= readView(view);
    if (view && Object.keys(changes).length) {
      const highest = this.history.flatMap(({ ids }) => ids).reduce((a, b) => Math.max(a, b), -1);
      view = relabelled(view, this.view?.clusters ?? [], highest + 1);
    }
    [this.view, this.#asked] = [view, asking];
    return true;
  }

  async #readHistory() {
    const { points } = await call(`${this.path}/history?after=${this.history.at(-1)?.version ?? 0}`);
    this.history = [...this.history, ...points].slice(-MOST_REFRESHES);
  }

  async #readEvents() {
    for (let more = true; more;) {
      const page = await call(`${this.path}/events?after=${this.#eventVersion}`);
      this.events = [...this.events, ...page.events].slice(-MOST_EVENTS);
      [this.#eventVersion, more] = [page.version, page.more];
    }
  }
}

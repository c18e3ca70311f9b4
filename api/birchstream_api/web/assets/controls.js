// The controls for method and k. A change is only previewed, until it is applied to the stream.

import { byId, element, fill } from "./dom.js";
import { METHODS } from "./wording.js";

const OPTIONS_OF_METHOD = { hierarchical: ["linkage", "k"], dbscan: ["eps", "min_samples"] };
const OPTIONS = ["method", "linkage", "k", "eps", "min_samples"];

export class Controls {
  #form = byId("controls");
  #settings = {};
  /** The options that differ from the stream's. */
  changes = {};

  constructor(onChange) {
    const { elements } = this.#form;
    const methods = Object.entries(METHODS).filter(([method]) => method !== "minibatch");
    fill(
      elements.method,
      methods.map(([value, name]) => element("option", { value }, name)),
    );
    const read = (event) => {
      event.preventDefault();
      if (!this.#form.reportValidity()) return;
      const differs = (name) => elements[name].value && elements[name].value !== this.#setting(name);
      this.changes = Object.fromEntries(
        this.#offered()
          .filter(differs)
          .map((name) => [name, elements[name].value]),
      );
      this.#draw();
      onChange();
    };
    this.#form.addEventListener("change", read);
    this.#form.addEventListener("submit", read);
  }

  get isPreview() {
    return Object.keys(this.changes).length > 0;
  }

  /** Take the stream's settings, which another client may have changed. */
  follow(settings) {
    if (JSON.stringify(settings) === JSON.stringify(this.#settings)) return;
    this.#settings = settings;
    this.#draw();
  }

  discard() {
    this.changes = {};
    this.#draw();
  }

  #setting(name) {
    return String(this.#settings[name] ?? "");
  }

  #offered() {
    return ["method", ...(OPTIONS_OF_METHOD[this.#form.elements.method.value] ?? ["k"])];
  }

  #draw() {
    const { elements } = this.#form;
    for (const name of OPTIONS) elements[name].value = this.changes[name] ?? this.#setting(name);
    for (const name of OPTIONS) elements[name].closest("label").hidden = !this.#offered().includes(name);
    byId("preview").hidden = !this.isPreview;
  }
}

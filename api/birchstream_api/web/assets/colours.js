// A cluster's colour follows from its id alone, so it is the same in every chart and at every refresh.

import { element } from "./dom.js";

const PALETTE = [
  "#3b7dd8",
  "#ee8434",
  "#23a57c",
  "#d9537a",
  "#8a68d6",
  "#d1a514",
  "#21a9c4",
  "#a8704a",
  "#7fae2e",
  "#cb62c6",
  "#de4b3c",
  "#5f7f9c",
  "#4f56c9",
  "#2f8446",
  "#e88ba6",
  "#8f8a33",
  "#12808a",
  "#a53d70",
  "#74a7ec",
  "#c25e14",
];
const NOISE_COLOUR = "#939ba3";

export const colourOf = (id) => (id < 0 ? NOISE_COLOUR : PALETTE[id % PALETTE.length]);

/** A style that hands a cluster's colour to the stylesheet. */
export const tinted = (id) => `--cluster: ${colourOf(id)};`;

export const chip = (id) => element("span.chip", { style: tinted(id) }, id < 0 ? "–" : String(id));

/** A colour of the stylesheet, in the present scheme. */
export const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

export const onSchemeChange = (action) => matchMedia("(prefers-color-scheme: dark)").addEventListener("change", action);

// The look that all charts share.

import { themed } from "./colours.js";
import { clipped } from "./wording.js";

const resizer = new ResizeObserver((changes) => {
  for (const { target } of changes) if (target.offsetWidth && target.data) Plotly.Plots.resize(target);
});

/** Users' text for a chart. Plotly reads tags, entities and %{templates} in any label, so those are escaped. */
export const plain = (text, width = 48) =>
  clipped(text, width).replace(/[&<>%$]/g, (mark) => `&#${mark.charCodeAt(0)};`);

/** Draw or redraw. `xaxis` and `yaxis` are merged into the shared style, and their `title` is a string. */
export function plot(node, traces, { xaxis, yaxis, ...layout }, config = {}) {
  const font = { family: getComputedStyle(node).fontFamily, size: 12, color: themed("muted") };
  resizer.observe(node);
  return Plotly.react(
    node,
    traces,
    {
      font,
      paper_bgcolor: themed("surface"),
      plot_bgcolor: themed("surface"),
      margin: { l: 8, r: 8, t: 8, b: 8 },
      showlegend: false,
      dragmode: false,
      hovermode: "closest",
      hoverlabel: {
        align: "left",
        bgcolor: themed("surface"),
        bordercolor: themed("line"),
        font: { ...font, color: themed("text") },
      },
      modebar: { bgcolor: themed("surface"), color: themed("muted"), activecolor: themed("text"), uirevision: 1 },
      xaxis: styledAxis(xaxis),
      yaxis: styledAxis(yaxis),
      ...layout,
    },
    { displayModeBar: false, displaylogo: false, showTips: false, typesetMath: false, ...config },
  );
}

function styledAxis({ title, ...axis } = {}) {
  return {
    ...(title && { title: { text: title, standoff: 10, font: { size: 12 } } }),
    automargin: true,
    fixedrange: true,
    gridcolor: themed("grid"),
    zeroline: false,
    ticklabelstandoff: 4,
    ...axis,
  };
}

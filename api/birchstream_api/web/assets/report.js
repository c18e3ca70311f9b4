// The report's entry point.

import { byId, fill } from "./dom.js";
import { Panels, silhouetteFigure, tiles } from "./panels.js";
import { readView } from "./view.js";
import { amount, counted, recipe, wholePercent } from "./wording.js";

function showReport(view) {
  const { result } = view;
  const offered = result.rows + result.skipped_rows;
  const leftOut = Object.keys(result.left_out).length;
  document.title = `${counted(result.k, "cluster")} in ${counted(result.rows, "row")}`;
  fill(byId("title"), document.title);
  fill(byId("recipe"), recipe(result));
  fill(
    byId("figures"),
    tiles([
      ["Rows clustered", amount(result.rows)],
      [
        "Rows skipped",
        amount(result.skipped_rows),
        result.skipped_rows > 0 && wholePercent(result.skipped_rows / offered),
      ],
      ["Columns used", amount(result.columns.length), leftOut > 0 && `${amount(leftOut)} left out`],
      silhouetteFigure(result),
    ]),
  );
  new Panels().show(view);
}

showReport(readView(JSON.parse(byId("view").textContent)));

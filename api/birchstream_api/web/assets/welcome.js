// What a newcomer sees: the command that posts the first points.

import { hasToken } from "./api.js";
import { byId, fill } from "./dom.js";

const EXAMPLE_VALUES = [
  [1, 2],
  [1.2, 1.9],
  [0.9, 2.2],
  [8, 9],
  [8.3, 9.1],
  [7.9, 8.8],
];

/** For a stream that has no rows, or for none. */
export function drawWelcome(stream) {
  const [name, width] = [stream?.name ?? "first", stream?.columns?.length ?? 2];
  const points = EXAMPLE_VALUES.map((pair) => Array.from({ length: width }, (_, column) => pair[column % 2]));
  const server = new URL(".", location).href.slice(0, -1);
  const lines = [
    `curl ${server}/streams/${name}/points`,
    hasToken() && '-H "Authorization: Bearer $BIRCHSTREAM_TOKEN"',
    "-H 'Content-Type: application/json'",
    `-d '${JSON.stringify(points.slice(0, width > 8 ? 1 : undefined))}'`,
  ];
  fill(byId("welcome-title"), stream ? `${name} has no rows yet` : "No streams yet");
  fill(byId("curl"), lines.filter(Boolean).join(" \\\n  "));
  fill(byId("send"), `birchstream send ${server} ${name} FILE`);
}

/** The clipboard is only open to pages on loopback or HTTPS. Elsewhere the command is left selected. */
export async function copyCommand() {
  getSelection().selectAllChildren(byId("curl"));
  await navigator.clipboard?.writeText(byId("curl").textContent);
}

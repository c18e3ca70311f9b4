// Reading the view that view.py writes.

/** The view with its tables unpacked, and its columns ranked by how much they part the clusters. */
export function readView(view) {
  const { result, means, spreads, entries } = view;
  const inUnits = (score, column) => means[column] + score * spreads[column];
  const clusters = view.clusters.map((cluster) => {
    const scores = unpacked(cluster.center);
    return { ...cluster, scores, center: scores.map(inUnits) };
  });
  const parting = means.map((_, column) =>
    clusters.reduce((sum, { share, scores }) => sum + share * scores[column] ** 2, 0),
  );
  return {
    ...view,
    clusters,
    ranked: [...result.columns.keys()].sort((a, b) => parting[b] - parting[a]),
    entries: {
      clusters: entries.clusters,
      weights: unpacked(entries.weights),
      components: entries.components && { ...entries.components, scores: entries.components.scores.map(unpacked) },
      /** Undefined for a column that was not sent. */
      column: (column) => entries.values[column] && unpacked(entries.values[column]).map((s) => inUnits(s, column)),
    },
  };
}

function unpacked(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  return Array.from(new Float32Array(bytes.buffer));
}

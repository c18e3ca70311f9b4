// The server numbers a preview's clusters afresh at each refresh. Here they get ids that keep their colours still.

// Every pair is compared, and colours say little of more clusters than this.
const MOST_MATCHED = 100;

/** The view, where each cluster has the id of the nearest one shown before, or else an id from `unusedId` on. */
export function relabelled(view, before, unusedId) {
  if (view.result.k > MOST_MATCHED || before.length > MOST_MATCHED) return view;
  const distance = (a, b) => Math.hypot(...view.spreads.map((spread, i) => (a.center[i] - b.center[i]) / spread));
  const pairs = view.clusters.flatMap((now) => before.map((then) => [distance(now, then), now.id, then.id]));
  const [ids, taken] = [new Map(), new Set()];
  for (const [, now, then] of pairs.sort(([a], [b]) => a - b)) {
    if (ids.has(now) || taken.has(then)) continue;
    ids.set(now, then);
    taken.add(then);
  }
  let fresh = Math.max(unusedId, ...before.map(({ id }) => id + 1));
  for (const { id } of view.clusters) if (!ids.has(id)) ids.set(id, fresh++);
  const idOf = (id) => ids.get(id) ?? id;
  return {
    ...view,
    clusters: view.clusters.map((cluster) => ({ ...cluster, id: idOf(cluster.id) })).sort((a, b) => a.id - b.id),
    entries: { ...view.entries, clusters: view.entries.clusters.map(idOf) },
    dendrogram: view.dendrogram?.map((branch) => ({ ...branch, cluster: idOf(branch.cluster) })),
  };
}

"""A stream whose clusters stay, move, appear, split and vanish, beside river's DBSTREAM and betula-cluster.

Ours runs on its defaults and a half-life, is not told k, and is restarted halfway. betula-cluster is told the
true k at every batch. DBSTREAM runs with several radii, and its best is shown.
"""

import argparse
import tempfile
from typing import NamedTuple

import numpy as np
from sklearn.metrics import adjusted_rand_score

from benchmarks.common import best_time, print_header, print_row, standard_input
from birchstream import CFTree
from birchstream.batch import validate
from birchstream.live.catalogue import Catalogue

BATCHES, RESTART, WARM_UP = 60, 30, 5
HALF_LIFE = 2
"""In batches."""

# True clusters 0 to 2 stay where they are.
MOVER, NEWBORN, PARENT, DOOMED, CHILD = 3, 4, 5, 6, 7
LASTING = (0, 1, 2, MOVER)
PLANTED = {"born": 12, "split": 27, "vanished": 44}


class Drift(NamedTuple):
    """Unit-variance blobs. The split's halves end 12 deviations apart, after `split_batches`."""

    width: int
    seed: int
    rows: int = 2000
    split_batches: int = 4

    def batches(self):
        """Each batch's rows and true labels."""
        rng = np.random.default_rng([self.seed, self.width])
        places = 24.0 * rng.permutation(np.indices((3, 3)).reshape(2, -1).T)[:7] + rng.uniform(-2, 2, (7, 2))
        plane = np.linalg.qr(rng.standard_normal((self.width, 2)))[0].T
        start, shares = places[[*range(7), PARENT]] @ plane, rng.uniform(0.6, 1.4, 8)
        heading, axis = (v / np.linalg.norm(v) for v in rng.standard_normal((2, self.width)))
        for batch in range(BATCHES):
            centres, weights = start.copy(), shares.copy()
            centres[MOVER] += 0.15 * batch * heading
            parted = np.clip((batch + 1 - PLANTED["split"]) / self.split_batches, 0, 1)
            centres[[PARENT, CHILD]] += 6 * parted * np.array([axis, -axis])
            weights[[PARENT, CHILD]] = shares[PARENT] * 0.75
            weights[NEWBORN] *= batch >= PLANTED["born"]
            weights[DOOMED] *= batch < PLANTED["vanished"]
            labels = rng.choice(8, self.rows, p=weights / weights.sum())
            rows = centres[labels] + rng.standard_normal((self.rows, self.width))
            yield rows, labels if parted else np.where(labels == CHILD, PARENT, labels)


class Score(NamedTuple):
    least_ari: float
    mean_ari: float
    id_changes: int

    @classmethod
    def of(cls, drift, labels):
        """ARI counts outside the five half-lives after a planted change; ids, outside its own batch."""
        truths = [truth for _, truth in drift.batches()]
        changing = {batch + lag for batch in PLANTED.values() for lag in range(5 * HALF_LIFE)}
        aris = [
            adjusted_rand_score(truths[batch], labels[batch])
            for batch in range(WARM_UP, BATCHES)
            if batch not in changing
        ]
        ids = lasting_ids(drift, labels)
        steps = [batch for batch in range(WARM_UP, BATCHES) if batch not in PLANTED.values()]
        return cls(min(aris), float(np.mean(aris)), sum((ids[step] != ids[step - 1]).sum() for step in steps))


def lasting_ids(drift, labels):
    """By batch: the commonest label of each cluster that stays or moves slowly."""
    pairs = zip(labels, drift.batches(), strict=True)
    return np.array([[commonest(found[truth == c]) for c in LASTING] for found, (_, truth) in pairs])


def commonest(labels):
    values, counts = np.unique(labels, return_counts=True)
    return values[counts.argmax()]


def ours(drift, **options):
    """Each batch's labels just after it was posted, and the events, each with the batch that gave it."""
    labels, batches = [], list(drift.batches())
    with tempfile.TemporaryDirectory() as folder:
        for part in (batches[:RESTART], batches[RESTART:]):
            with Catalogue(folder, refresh_interval=None) as catalogue:
                stream, _ = catalogue.put("drift", {"half_life_rows": HALF_LIFE * drift.rows, **options})
                for rows, _ in part:
                    stream.append(validate(rows))
                    labels.append(np.array(stream.predict(validate(rows)).labels))
                events = [(event.version - 1, event) for event in stream.events().events]
    return labels, events


def delays(events):
    """By planted change: the half-lives from the start of its batch to its event, or None."""
    found = {}
    for kind, planted in PLANTED.items():
        batches = [batch for batch, event in events if event.type == kind and batch >= planted]
        found[kind] = (batches[0] + 1 - planted) / HALF_LIFE if batches else None
    return found


def betula(drift):
    from betula_cluster import Betula

    # Its decay applies once a call of partial_fit. Changing k would reset it, so each k has a model.
    options = {"method": "kmeans", "feature": "spherical", "decay": 2 ** (-1 / HALF_LIFE)}
    models, labels = {k: Betula(n_clusters=k, **options) for k in (6, 7, 8)}, []
    for rows, truth in drift.batches():
        for model in models.values():
            model.partial_fit(rows)
        labels.append(models[len(set(truth))].partial_fit().predict(rows))
    return labels


def dbstream(drift, radius):
    from river.cluster import DBSTREAM

    model = DBSTREAM(
        clustering_threshold=radius, fading_factor=1 / (HALF_LIFE * drift.rows), cleanup_interval=drift.rows
    )
    labels = []
    for rows, _ in drift.batches():
        points = [dict(enumerate(row)) for row in rows.tolist()]
        for point in points:
            model.learn_one(point)
        labels.append(np.array([model.predict_one(point) for point in points]))
    return labels


def print_quality(seeds, rows):
    print_header("Columns", "Tool", "Least ARI", "Mean ARI", "Id changes", "Slowest event, half-lives")
    for width in (2, 16):
        drifts = [Drift(width, seed, rows) for seed in range(seeds)]
        runs = [ours(drift) for drift in drifts]
        waits = [wait for _, events in runs for wait in delays(events).values()]
        radii = np.sqrt(width) + np.array([1.5, 3.0, 4.5, 6.0])
        by_radius = [[Score.of(drift, dbstream(drift, radius)) for drift in drifts] for radius in radii]
        tools = {
            "birchstream": [Score.of(drift, run[0]) for drift, run in zip(drifts, runs, strict=True)],
            "betula-cluster": [Score.of(drift, betula(drift)) for drift in drifts],
            "river DBSTREAM": max(by_radius, key=lambda scores: sum(score.mean_ari for score in scores)),
        }
        for tool, scores in tools.items():
            least, mean, changes = np.array(scores).T
            slowest = "no events" if tool != "birchstream" else "missed" if None in waits else max(waits)
            print_row(width, tool, least.min(), mean.mean(), int(changes.sum()), slowest)


def into_tree(rows, decay):
    tree = CFTree(rows.shape[1], max_entries=2000, **decay)
    for start in range(0, len(rows), 10_000):
        tree.insert(rows[start : start + 10_000])


def into_stream(rows, decay):
    with tempfile.TemporaryDirectory() as folder, Catalogue(folder, refresh_interval=None) as catalogue:
        stream, _ = catalogue.put("ingest", {"max_entries": 2000, **decay})
        for start in range(0, len(rows), 10_000):
            stream.append(validate(rows[start : start + 10_000]))


def print_decay_cost(count):
    decays = [{}, {"half_life_rows": 1e6}, {"half_life_rows": 1e5}, {"half_life_rows": 1e4}]
    decays += [{"half_life_seconds": 1.0}]
    print_header("Columns", "Into", "Half-life", "M rows/s", "Share of the speed without decay")
    for width in (2, 16):
        rows = standard_input(width).rows[:count]
        for name, ingest in (("tree", into_tree), ("durable stream", into_stream)):
            # Rounds take turns, so that a noisy moment does not fall on one setting alone.
            rounds = [[best_time(lambda: ingest(rows, d), 1)[0] for d in decays] for _ in range(3)]  # noqa: B023
            times = np.min(rounds, axis=0)
            for decay, seconds in zip(decays, times, strict=True):
                life = "".join(
                    f"{value:,.0f} {key.removeprefix('half_life_')}" for key, value in decay.items()
                )
                print_row(width, name, life or "none", len(rows) / seconds / 1e6, times[0] / seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="0 leaves out the comparison")
    parser.add_argument("--batch-rows", type=int, default=1000)
    parser.add_argument("--ingest-rows", type=int, default=2_000_000, help="0 leaves out the cost of decay")
    args = parser.parse_args()
    if args.seeds:
        print_quality(args.seeds, args.batch_rows)
        print()
    if args.ingest_rows:
        print_decay_cost(args.ingest_rows)


if __name__ == "__main__":
    main()

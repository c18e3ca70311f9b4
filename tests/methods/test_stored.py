import json

import numpy as np
import pytest

from birchstream.errors import InputError
from birchstream.methods.clustering import Clustering

ROWS = np.random.default_rng(0).normal(size=(12, 2))
CENTRES, TREE = {"k": 3}, {"k": 3, "method": "hierarchical"}
SPLITS, DENSITY = {"k": 3, "method": "bisecting", "polish": False}, {"method": "dbscan", "eps": 1}


@pytest.mark.parametrize(
    ("options", "path", "value"),
    [
        (CENTRES, ["rule"], None),
        (CENTRES, ["surprise"], 1),
        (CENTRES, ["warnings"], [1]),
        (CENTRES, ["settings", "k"], 0),
        (CENTRES, ["rule", "kind"], "other"),
        (CENTRES, ["rule", "points"], []),
        (CENTRES, ["rule", "points"], None),
        (CENTRES, ["rule", "points", 0], [1.0]),
        (CENTRES, ["rule", "points", 0, 0], float("nan")),
        (CENTRES, ["rule", "points", 0, 0], "1"),
        (CENTRES, ["rule", "labels"], [0, 2, 1]),
        (CENTRES, ["rule", "reach"], -1),
        ({"k": 3, "method": "cure"}, ["rule", "labels", 0], 2**31 - 1),
        ({"k": 3, "method": "cure"}, ["rule", "labels", 0], 2**40),
        ({}, ["k_choice", "curve", 0, "sse"], float("inf")),
        (SPLITS, ["rule", "halves", 0], 4),
        (SPLITS, ["rule", "halves", 0], 0),
        (SPLITS, ["rule", "halves", 1], 1),
        (SPLITS, ["rule", "halves"], [1]),
        (TREE, ["linkage_matrix"], []),
        (TREE, ["linkage_matrix", 0, 0], 12),
        (TREE, ["linkage_matrix", 10, 1], 0),
        (TREE, ["linkage_matrix", 0, 2], -1),
        (TREE, ["linkage_matrix", 0, 3], 9),
        (DENSITY, ["core"], [12]),
        (DENSITY, ["eps"], float("nan")),
    ],
)
def test_damage_is_refused(cluster, options, path, value):
    clustering = cluster(ROWS, **options)
    stored = part = json.loads(json.dumps(clustering.to_stored()))
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    with pytest.raises(InputError):
        Clustering.from_stored(stored, clustering.summary, clustering.space, clustering.labels)


@pytest.mark.parametrize("options", [CENTRES, TREE, SPLITS])
@pytest.mark.parametrize("labels", [[0] * 11, [0] * 11 + [-2], [0] * 11 + [10**9]])
def test_labels_that_do_not_fit_are_refused(cluster, options, labels):
    clustering = cluster(ROWS, **options)
    with pytest.raises(InputError, match="damaged"):
        Clustering.from_stored(clustering.to_stored(), clustering.summary, clustering.space, np.int32(labels))

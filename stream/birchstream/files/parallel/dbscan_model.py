"""DBSCAN's answer in the forms that the file pipeline takes: a labeller, and a `Clustering`."""

import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from birchstream.arrays import Floats, Labels, frozen
from birchstream.batch import Batch
from birchstream.errors import InputError
from birchstream.files.labellers import Labelled
from birchstream.files.parallel.dbscan import Found
from birchstream.files.parallel.region_tasks import Answer, decode
from birchstream.methods.rules import NearestRule
from birchstream.nearest import Centres
from birchstream.space import Space
from birchstream.tables.buffers import from_numpy, from_strings

FIELDS = (pa.field("point_type", pa.string()),)

_POINT_TYPES = ("noise", "border", "core")
# A rule made of a sample reaches this share of the sample's own points from their neighbours.
_REACHED_SHARE = 0.99


class AnswerLabeller:
    """Hands out the labels of some parts, in order. It serves for one pass."""

    fields = FIELDS

    def __init__(self, centres: Floats, *answers: Answer) -> None:
        self.centres, self._answers = centres, answers
        self._chunks: Iterator[Labels] = iter(())
        self._waiting = np.zeros(0, np.int32)

    def __call__(self, batch: Batch, first_row: int) -> Labelled:
        if first_row == 0:
            self._chunks = itertools.chain.from_iterable(answer.codes() for answer in self._answers)
            self._waiting = self._waiting[:0]
        while len(self._waiting) < len(batch):
            if (more := next(self._chunks, None)) is None:
                raise InputError("The input changed while it was being read.")
            self._waiting = np.concatenate([self._waiting, more])
        (labels, core), self._waiting = decode(self._waiting[: len(batch)]), self._waiting[len(batch) :]
        kinds = from_numpy((labels >= 0).view(np.int8) + core)
        return Labelled(labels, None, (from_strings(_POINT_TYPES).take(kinds),))


def rule_for(found: Found, space: Space, eps: float) -> NearestRule:
    """How the model labels new rows: by the nearest core point within eps, if it can keep them all.

    Otherwise by the nearest row of a sample, in which every cluster has at least its first core point.
    """
    labels, core = decode(found.example_codes)
    kept, reach = core, eps
    if not found.complete or not core.any():
        kept = np.ones(len(core), np.bool_)
        if len(core) > 1 and core.any():
            gaps = Centres(found.examples).nearest_other().squared_distances
            reach = max(eps, float(np.sqrt(np.quantile(gaps[core], _REACHED_SHARE))))

    def rule(points: Floats, numbers: Labels) -> NearestRule:
        return NearestRule("entry", frozen(points), numbers, space.multipliers, reach)

    if not found.complete:
        firsts = np.arange(len(found.first_points), dtype=np.int32)
        return rule(np.concatenate([found.first_points, found.examples]), np.concatenate([firsts, labels]))
    # A row at exactly eps, or tied between clusters, may be rounded the other way. Then it stands for itself.
    while (
        wrong := ~kept
        & (
            rule(found.examples[kept], labels[kept]).assign(found.examples / space.multipliers).labels
            != labels
        )
    ).any():
        kept = kept | wrong
    return rule(found.examples[kept], labels[kept])

"""Distributed BIRCH: a tree for each part, merged in an order that does not depend on the workers."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from birchstream.arrays import Floats
from birchstream.batch import Batch
from birchstream.files.parallel.graph import Lazy, reduce, task
from birchstream.files.parallel.parts import Feed, Part, read
from birchstream.files.parallel.workers import Workers
from birchstream.summary import Summary
from birchstream.tree.cftree import CFTree


class TreePlan(NamedTuple):
    """How to make an empty tree."""

    multipliers: Floats
    options: dict[str, Any]

    def summarise(self, *items: Batch | Summary) -> Summary:
        return self.summarise_all(items)

    def summarise_all(self, items: Iterable[Batch | Summary]) -> Summary:
        tree = CFTree(len(self.multipliers), **self.options)
        tree.rescale(self.multipliers)
        for item in items:
            if isinstance(item, Batch):
                tree.insert(item)
            else:
                tree.merge(item)
        return tree.summary()


def summarise_parts(workers: Workers, parts: Sequence[Part], tree: TreePlan) -> Summary:
    return merge(workers, [task(_summarise, tree, part.feed) for part in parts], tree)


def merge(workers: Workers, summaries: Sequence[Lazy[Summary]], tree: TreePlan) -> Summary:
    return workers.gather("Merging", [reduce(tree.summarise, workers.keep("Summarising", summaries))])[0]


def _summarise(tree: TreePlan, feed: Feed) -> Summary:
    return tree.summarise_all(read(feed))

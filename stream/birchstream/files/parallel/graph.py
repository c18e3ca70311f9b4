"""Building dask graphs. `dask.delayed` would do, but its cost for a task grows with the graph."""

import functools
import math
import threading
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from dask.task_spec import Task, TaskRef

from birchstream.errors import CancelledError
from birchstream.threads import limit_threads

Value = TypeVar("Value", covariant=True)
Item = TypeVar("Item")

_FAN_IN = 16


class Shift(NamedTuple):
    """The terms on which a thread runs tasks."""

    threads: int
    stopped: threading.Event

    def check(self) -> None:
        """Long tasks call this often, so that a job that failed or was cancelled ends soon."""
        if self.stopped.is_set():
            raise CancelledError("The job was stopped.")


SHIFT = ContextVar("shift", default=Shift(1, threading.Event()))  # noqa: B039 (this one is never set)


@dataclass(frozen=True, eq=False)
class Lazy(Generic[Value]):
    """A value that workers make or hold."""

    key: Any
    nodes: Mapping[Any, Any]
    """The part of the graph that has `key`."""
    needs: Sequence["Lazy[Any]"] = field(default=(), repr=False)


def task(function: Callable[..., Item], *arguments: Any) -> Lazy[Item]:
    """A call to make later. Arguments that are `Lazy` are replaced by their values."""
    key = f"{function.__name__.strip('_')}-{uuid.uuid4().hex}"
    passed = (TaskRef(argument.key) if isinstance(argument, Lazy) else argument for argument in arguments)
    needs = [argument for argument in arguments if isinstance(argument, Lazy)]
    return Lazy(key, {key: Task(key, _call, function, *passed)}, needs)


def graph_of(values: Iterable[Lazy[Any]]) -> dict[Any, Any]:
    graph: dict[Any, Any] = {}
    waiting, seen = list(values), set()
    while waiting:
        value = waiting.pop()
        if id(value.nodes) not in seen:
            seen.add(id(value.nodes))
            graph.update(value.nodes)
            waiting += value.needs
    return graph


def reduce(function: Callable[..., Item], values: Sequence[Lazy[Item]], *leading: Any) -> Lazy[Item]:
    """Combine values by `function(*leading, *some)`, in a tree whose shape depends only on their number."""
    while len(values) > 1:
        values = [task(function, *leading, *group) for group in runs_of(values, _FAN_IN)]
    return values[0]


def fold(combine: Callable[[Item, Item], Item], values: Sequence[Lazy[Item]]) -> Lazy[Item]:
    """`reduce`, by a function of two values that changes neither."""
    return reduce(_fold, values, combine)


def exchange(outboxes: Sequence[Lazy[dict[int, list[Item]]]], count: int) -> list[Lazy[list[Item]]]:
    """Deliver items to `count` addresses. Each gets its own in the order of the outboxes.

    Items go by way of a depot for each group of senders and group of addresses. So n senders and addresses
    take about 2 n √n tasks, not n², and a depot holds about as much as one of them.
    """
    size = math.isqrt(max(len(outboxes), count) - 1) + 1
    inboxes = []
    for addresses in runs_of(range(count), size):
        picked = [task(_pick, outbox, addresses) for outbox in outboxes]
        depots = [task(_pool, *group) for group in runs_of(picked, size)]
        for address in addresses:
            shares = (task(_pick, depot, [address]) for depot in depots)
            inboxes.append(task(_deliver, address, *shares))
    return inboxes


def runs_of(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _call(function: Callable[..., Item], *arguments: Any) -> Item:
    with limit_threads(SHIFT.get().threads):
        return function(*arguments)


def _fold(combine: Callable[[Item, Item], Item], *values: Item) -> Item:
    return functools.reduce(combine, values)


def _pick(outbox: dict[int, list[Item]], addresses: Sequence[int]) -> dict[int, list[Item]]:
    return {address: outbox[address] for address in addresses if address in outbox}


def _pool(*outboxes: dict[int, list[Item]]) -> dict[int, list[Item]]:
    return {address: _deliver(address, *outboxes) for address in set().union(*outboxes)}


def _deliver(address: int, *outboxes: dict[int, list[Item]]) -> list[Item]:
    return [item for outbox in outboxes for item in outbox.get(address, ())]

"""Which new cluster is which old one, and what became of the rest.

Each old cluster's landmarks fall into the new clusters, which gives a table of the weight that passed from
one to the other. An id follows the largest part of its cluster; of several that flow together, the heaviest
lives on.
"""

from collections import defaultdict
from typing import NamedTuple

import msgspec
import numpy as np

from birchstream.arrays import Floats, Indices, Labels
from birchstream.live.records import EventType
from birchstream.live.roster import IDLE_HALF_LIVES, Landmarks, Member, Roster, radii
from birchstream.methods.clustering import Clustering
from birchstream.nearest import Centres

# Less of a cluster than this is only its fringe.
_FRINGE = 0.25
# A cluster that loses its id after this many half-lives without rows has vanished, not merged.
_STARVED = 1.0
# Clusters are apart if their means differ by this many times the sum of their deviations in that direction.
_APART = 3.0
# At the fringes of DBSCAN's clusters, specks come and go. They are below this share of the heaviest cluster.
_SPECK = 0.01

Change = tuple[EventType, list[int]]


class Succession(NamedTuple):
    roster: Roster
    ids: Indices
    """By label."""
    changes: list[Change]


def succeed(roster: Roster, homes: Labels, clustering: Clustering) -> Succession:
    """`roster` is aged to the clustering's snapshot, and `homes` are its entries' places in it."""
    members, flows = roster.head.members, _flows(roster, clustering)
    heirs = _match(flows)
    ids = np.full(clustering.k, -1, np.int64)
    for old, new in heirs.items():
        ids[new] = members[old].id
    newcomers = np.flatnonzero(ids < 0).tolist()
    ids[newcomers] = roster.head.next_id + np.arange(len(newcomers))

    changes: list[Change] = []
    absorbed: defaultdict[int, list[int]] = defaultdict(list)
    remains = [old for old, member in enumerate(members) if member.vanished and member.weight > 0]
    families = _families(roster, clustering, flows, heirs, newcomers)
    for old, member in enumerate(members):
        if old in families:
            changes.append(("split", [member.id, *ids[families[old]].tolist()]))
        if member.vanished or old in heirs:
            continue
        if member.idle < _STARVED and flows[old].any():
            absorbed[int(ids[flows[old].argmax()])].append(member.id)
        else:
            changes.append(("vanished", [member.id]))
            remains += [old] if member.idle >= _STARVED else []
    children = {new for family in families.values() for new in family}
    changes += [("born", [int(ids[new])]) for new in newcomers if new not in children]
    changes += [("merged", [survivor, *others]) for survivor, others in absorbed.items()]

    forebears = {new: members[old] for old, new in heirs.items()}
    successor = _next_roster(roster, homes, clustering, ids, forebears, remains)
    return Succession(successor, ids, _without_specks(changes, members, successor.head.members))


def _without_specks(changes: list[Change], before: list[Member], after: list[Member]) -> list[Change]:
    """A speck is born when it outgrows being one."""
    specks = {member.id for member in (*before, *after) if member.is_speck}
    grown = [member.id for member in after if member.id in specks and not member.is_speck]
    told: list[Change] = []
    for kind, ids in changes:
        named = [each for each in ids if each not in specks]
        if kind in ("born", "vanished") or ids[0] in specks:
            told += [("born" if kind in ("born", "split") else "vanished", [each]) for each in named]
        elif len(named) > 1:
            told.append((kind, named))
    return told + [("born", [each]) for each in grown]


def _flows(roster: Roster, clustering: Clustering) -> Floats:
    """By old cluster and new: the weight that passed from one to the other."""
    members, landmarks = roster.head.members, roster.landmarks
    flows = np.zeros((len(members), clustering.k + 1))
    if len(landmarks.points):
        summary, scale, old = clustering.summary, clustering.space.multipliers, roster.features
        found = Centres(summary.means * scale, scale).nearest(landmarks.points)
        labels = clustering.labels[found.labels]
        if roster.head.age:  # Without decay, whatever was there still is.
            reach = radii(old, scale)[landmarks.owners] + 3 * radii(summary, scale)[found.labels]
            labels = np.where(np.sqrt(found.squared_distances) <= reach, labels, -1)
        np.add.at(flows, (landmarks.owners, labels), landmarks.shares)
        is_gone = roster.vanished | np.array([member.idle >= IDLE_HALF_LIVES for member in members])
        flows *= np.where(is_gone | (flows[:, :-1].sum(axis=1) < _FRINGE), 0.0, old.weights)[:, None]
    return flows[:, :-1]


def _match(flows: Floats) -> dict[int, int]:
    """Old clusters to new, greedily: first the pairs that make up the most of each other."""
    olds, news = np.nonzero(flows > _FRINGE * flows.max(axis=1, initial=0.0, keepdims=True))
    passed = flows[olds, news]
    scores = passed / flows.sum(axis=1)[olds] * (passed / flows.sum(axis=0)[news])
    heirs: dict[int, int] = {}
    taken = set[int]()
    for pair in np.argsort(-scores, kind="stable"):
        old, new = int(olds[pair]), int(news[pair])
        if old not in heirs and new not in taken:
            heirs[old] = new
            taken.add(new)
    return heirs


def _families(
    roster: Roster, clustering: Clustering, flows: Floats, heirs: dict[int, int], newcomers: list[int]
) -> dict[int, list[int]]:
    """By old cluster: the newcomers that split from it. The other newcomers were born."""
    living = np.flatnonzero(~roster.vanished)
    if not newcomers or not len(living):
        return {}
    scale, old, groups = clustering.space.multipliers, roster.features, clustering.groups
    means, spreads = groups.means * scale, groups.spreads * scale
    nearest = living[Centres(old.means[living] * scale).nearest(means).labels]
    candidates: defaultdict[int, list[int]] = defaultdict(list)
    for new in newcomers:
        candidates[int(flows[:, new].argmax() if flows[:, new].any() else nearest[new])].append(new)

    def is_child(new: int, parent: int) -> bool:
        heir = heirs.get(parent, int(flows[parent].argmax()))
        if heir == new or not flows[parent].any():
            return bool(flows[parent].any())
        gap = means[new] - means[heir]
        direction = gap / max(float(np.linalg.norm(gap)), 1e-300)
        width = np.linalg.norm(spreads[[new, heir]] * direction, axis=1).sum()
        inherited = flows[parent, new] / max(groups.weights[new], 1e-300)
        if np.linalg.norm(gap) <= _APART * width and (clustering.has_centres or inherited > 0):
            return True
        # A newborn counts with its neighbour until it is heavy enough to be noticed. That is no split.
        is_sizeable = groups.weights[new] >= groups.weights[heir] / 2
        return bool(inherited >= 0.5 and (is_sizeable or clustering.settings != roster.head.method))

    def surround(parent: int, siblings: list[int]) -> bool:
        """Whether they appeared together on either side of it, as when it splits at a stroke."""
        middle = np.average(means[siblings], axis=0, weights=groups.weights[siblings] + 1e-300)
        offset = np.linalg.norm(middle - old.means[parent] * scale)
        return len(siblings) > 1 and bool(
            offset <= np.linalg.norm(means[siblings] - middle, axis=1).min() / 3
        )

    families = {
        parent: siblings if surround(parent, siblings) else [new for new in siblings if is_child(new, parent)]
        for parent, siblings in candidates.items()
    }
    return {parent: children for parent, children in families.items() if children}


def _next_roster(
    roster: Roster,
    homes: Labels,
    clustering: Clustering,
    ids: Indices,
    forebears: dict[int, Member],
    remains: list[int],
) -> Roster:
    """The new clusters by label, and then the vanished ones whose entries still have to be told apart."""
    groups, members = clustering.groups, []
    least = _SPECK * groups.weights.max(initial=0.0) if clustering.settings.method == "dbscan" else 0.0
    columns = zip(groups.weights.tolist(), groups.means.tolist(), groups.spreads.tolist(), strict=True)
    for new, (weight, mean, spread) in enumerate(columns):
        forebear = forebears.get(new)
        unfed, idle = (min(forebear.unfed_weight, weight), forebear.idle) if forebear else (weight, 0.0)
        is_speck = bool(weight < least) and (forebear is None or forebear.is_speck)
        members.append(Member(int(ids[new]), weight, mean, spread, unfed, idle, is_speck=is_speck))
    landmarks = Landmarks.of(clustering, eligible=~np.isin(homes, remains))
    if remains:
        members += [msgspec.structs.replace(roster.head.members[old], vanished=True) for old in remains]
        places = np.full(len(roster.head.members), -1)
        places[remains] = clustering.k + np.arange(len(remains))
        moved = roster.landmarks._replace(owners=places[roster.landmarks.owners])
        kept = moved.owners >= 0
        landmarks = Landmarks._make(
            np.concatenate([a, b[kept]]) for a, b in zip(landmarks, moved, strict=True)
        )
    next_id = max(roster.head.next_id, int(ids.max(initial=-1)) + 1)
    head = msgspec.structs.replace(roster.head, members=members, next_id=next_id, method=clustering.settings)
    return Roster(head, landmarks)

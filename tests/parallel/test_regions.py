"""DBSCAN over parts, with so little memory that regions are tiny."""

import os

import numpy as np
import psutil
import pytest
from dask.sizeof import sizeof
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.cluster import DBSCAN as Reference

from birchstream.density.dbscan import dbscan
from birchstream.errors import LimitError
from birchstream.files.parallel import dbscan as graphs
from birchstream.files.parallel.graph import exchange, task
from birchstream.files.parallel.parts import Part, RowFeed
from birchstream.files.parallel.region_tasks import decode
from birchstream.files.parallel.spill import Store
from birchstream.files.parallel.workers import Threads
from birchstream.space import Space
from birchstream.threads import limit_threads


def survey_of(points, region_rows, weights=None, parts=3, strict=False):
    """`strict` refuses a region that cannot be cut down to `region_rows`."""
    width, workers = points.shape[1], Threads()
    workers.usual_bytes, workers.store = region_rows * (25 * width + 80), Store(10_000)
    workers.most_bytes = workers.usual_bytes if strict else workers.most_bytes
    space, pieces = Space.unscaled(tuple(map(str, range(width)))), []
    for rows in np.array_split(np.arange(len(points)), min(parts, len(points))):
        share = None if weights is None else weights[rows]
        pieces.append(
            Part(lambda rows=rows, share=share: space.batches(points[rows], share), rows[0], len(rows))
        )
    return graphs.Survey(workers, pieces, width), workers


def in_regions(points, eps, min_samples, region_rows, weights=None, heaviest_first=False, **options):
    survey, workers = survey_of(points, region_rows, weights, **options)
    found = survey.dbscan(eps, min_samples, heaviest_first)
    return decode(np.concatenate([answer.all_codes() for answer in workers.gather("", found.answers)]))


def assert_as_in_memory(points, eps, min_samples, region_rows, weights=None, **options):
    found = in_regions(points, eps, min_samples, region_rows, weights, **options)
    np.testing.assert_array_equal(found, dbscan(points, eps, min_samples, weights))
    return found


@pytest.fixture
def divisions(monkeypatch):
    """The ways in which space gets divided."""
    made, divide = [], graphs.divide
    monkeypatch.setattr(graphs, "divide", lambda *arguments: made.append(divide(*arguments)) or made[-1])
    return made


@pytest.mark.parametrize("width", range(1, 17))
@settings(max_examples=3)
@given(
    seed=st.integers(0, 2**32),
    eps=st.integers(1, 3),
    min_samples=st.integers(1, 7),
    weighted=st.booleans(),
    threads=st.integers(1, 4),
)
def test_tiny_regions_with_ties_give_scikit_learns_clusters(width, seed, eps, min_samples, weighted, threads):
    # Walks of unit steps cross many cuts, and are full of duplicates and of distances of exactly eps.
    rng = np.random.default_rng(seed)
    steps = np.eye(width)[rng.integers(width, size=300)] * rng.choice([-1, 0, 1, 1, 2, 3, 7], (300, 1))
    points, weights = (
        rng.permutation(steps.cumsum(axis=0)),
        rng.integers(4, size=300) / 2 if weighted else None,
    )
    with limit_threads(threads):
        labels, core = assert_as_in_memory(points, eps, min_samples, 50, weights)
    expected = Reference(eps, min_samples=min_samples, algorithm="kd_tree").fit(points, sample_weight=weights)
    np.testing.assert_array_equal(np.flatnonzero(core), expected.core_sample_indices_)
    np.testing.assert_array_equal(labels[core], expected.labels_[core])
    np.testing.assert_array_equal(labels < 0, expected.labels_ < 0)


@pytest.mark.parametrize(("width", "span", "unit"), [(2, 70, 1), (2, 70, 0.1), (3, 22, 1)])
def test_lattices_are_cut_into_many_regions(width, span, unit, divisions):
    points = np.random.default_rng(0).integers(span, size=(3000, width)) * float(unit)
    assert assert_as_in_memory(points, 2 * unit, 9, 300).labels.max() > 3
    assert len(divisions[-1].regions) > 10


def test_regions_follow_the_density_of_skewed_data(divisions):
    points = np.random.default_rng(0).lognormal(0, 2, (20_000, 2))
    assert_as_in_memory(points, 0.01, 4, 2000, strict=True)
    assert 10 < len(divisions[-1].regions) < 25


def test_masses_of_duplicates_that_no_region_could_hold():
    rng = np.random.default_rng(0)
    points = rng.permutation(
        np.vstack([rng.integers(2, size=(40_000, 5)) * 3.0, rng.uniform(0, 3, (500, 5))])
    )
    assert_as_in_memory(points, 0.9, 6, 4000, strict=True)


@pytest.mark.parametrize(
    ("width", "eps", "min_samples"), [(1, 0.5, 30), (2, 1.0, 400), (2, 0.6, 10), (3, 1.5, 10)]
)
def test_a_dense_blob_that_no_region_could_hold(width, eps, min_samples):
    rng = np.random.default_rng(0)
    points = rng.permutation(
        np.vstack([rng.normal(size=(600_000, width)), rng.uniform(-30, 30, (300, width))])
    )
    labels, _ = assert_as_in_memory(points, eps, min_samples, 250_000 if width == 3 else 60_000, strict=True)
    assert (labels < 0).any()


@pytest.mark.parametrize("gap", [0.9, 1.1])
def test_crowds_that_nearly_touch_are_told_apart_exactly(gap):
    rng = np.random.default_rng(0)
    points = rng.random((60_000, 2)) * 2
    points[::2, 0] += 2 + gap
    assert assert_as_in_memory(points, 1, 10, 20_000).labels.max() == (gap > 1)


def test_a_job_whose_halos_cannot_fit_is_refused_before_any_row_is_sent():
    survey, workers = survey_of(np.random.default_rng(0).normal(size=(20_000, 12)), 1000, strict=True)
    workers.keep = None
    with pytest.raises(LimitError, match="more memory, a smaller eps"):
        survey.dbscan(3, 5, False)


def test_numbering_by_weight_does_not_depend_on_the_regions():
    rng = np.random.default_rng(0)
    points, weights = rng.uniform(0, 60, (3000, 2)), rng.integers(1, 20, 3000) / 10
    labels = [in_regions(points, 1, 3, rows, weights, True).labels for rows in (300, 10**6)]
    np.testing.assert_array_equal(*labels)
    assert (np.diff(np.bincount(labels[0] + 1, weights)[1:]) < 1e-9).all()


def test_the_suggested_eps_is_that_of_all_the_rows():
    points = np.random.default_rng(0).normal(size=(5000, 2))
    assert survey_of(points, 700)[0].suggest_eps(5) == survey_of(points, 10**6, parts=1)[0].suggest_eps(5)


@pytest.mark.parametrize(("senders", "addresses"), [(1, 1), (1, 7), (11, 3), (10, 10)])
def test_an_exchange_keeps_the_senders_order(senders, addresses):
    outboxes = [task(dict, {to: [(sender, to)] for to in range(addresses)}) for sender in range(senders)]
    inboxes = Threads().gather("", exchange(outboxes, addresses))
    assert inboxes == [[(sender, to) for sender in range(senders)] for to in range(addresses)]


def test_dask_sees_the_size_of_what_workers_hold():
    points = np.random.default_rng(0).random((20_000, 2))
    feed = RowFeed(Space.unscaled(("x", "y")), points, None, 0)
    survey = graphs.Survey(Threads(), [Part(feed, 0, len(points))], 2)
    (answer,) = Threads().gather("", survey.dbscan(0.01, 5, heaviest_first=False).answers)
    assert min(sizeof(feed), sizeof(next(feed()))) >= points.nbytes
    assert sizeof(answer) >= 8 * len(points)


@pytest.mark.skipif(os.name != "posix", reason="counts file descriptors")
def test_spilled_arrays_come_back_and_their_file_has_no_name(tmp_path):
    store, arrays = Store(0, str(tmp_path)), (np.arange(5), np.ones((3, 2))[::2], np.zeros((0, 2)))
    stored = store.put(*arrays)
    for found, expected in zip(stored.load(), arrays, strict=True):
        np.testing.assert_array_equal(found, expected)
    assert not list(tmp_path.iterdir())
    before = psutil.Process().num_fds()
    del store, stored
    assert psutil.Process().num_fds() < before

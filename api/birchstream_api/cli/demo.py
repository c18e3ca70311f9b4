"""`birchstream demo`: the customers of an imaginary shop, clustered."""

import argparse
import logging
import tempfile
from pathlib import Path

from birchstream_api.cli.cluster import cluster_and_show
from birchstream_api.cli.flags import add_json

_ROWS = 500_000
_COLUMNS = ("age", "orders_a_year", "basket_value", "days_since_order")
_SPREADS = (4.0, 2.5, 12.0, 9.0)
_CHANNELS = ("app", "web", "shop", "phone")
# Share of the customers, their means, and their favourite channel.
_SEGMENTS = (
    (0.34, (26, 30, 45, 30), 0),
    (0.27, (44, 14, 150, 38), 1),
    (0.20, (66, 24, 60, 32), 2),
    (0.14, (38, 8, 55, 190), 1),
    (0.05, (52, 46, 290, 28), 3),
)


def configure(parser: argparse.ArgumentParser) -> None:
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    log = logging.getLogger("birchstream")
    log.info("Making up %s customers of %d kinds, then running:", f"{_ROWS:,}", len(_SEGMENTS))
    log.info("    birchstream cluster customers.parquet")
    with tempfile.TemporaryDirectory(prefix="birchstream-") as folder:
        path = Path(folder, "customers.parquet")
        _write_customers(path)
        cluster_and_show([str(path)], {}, args.json)
    log.info("Now try your own: birchstream cluster FILE --output labelled.parquet --report report.html")


def _write_customers(path: Path) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    from birchstream.tables.buffers import from_numpy, from_strings

    random = np.random.default_rng(0)
    shares, means, favourites = (np.array(values) for values in zip(*_SEGMENTS, strict=True))
    kinds = random.choice(len(shares), _ROWS, p=shares)
    numbers = np.abs(random.normal(means[kinds], _SPREADS)).round(1)
    channels = np.where(
        random.random(_ROWS) < 0.7, favourites[kinds], random.integers(len(_CHANNELS), size=_ROWS)
    )
    columns = [
        from_numpy(np.arange(_ROWS)),
        *map(from_numpy, numbers.T),
        from_strings(_CHANNELS).take(from_numpy(channels)),
    ]
    pq.write_table(pa.Table.from_arrays(columns, ["customer_id", *_COLUMNS, "channel"]), path)

"""The model file: one Parquet table with a row for each entry, and the rest as JSON in its footer.

Columns are flat, plain and uncompressed. So a file's size bounds the memory that it takes to read, and a file
that claims more is refused before anything is decoded.
"""

import os
import zlib
from dataclasses import dataclass
from typing import IO, Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from birchstream.arrays import NOISE, frozen
from birchstream.batch import LARGEST_VALUE
from birchstream.errors import InputError, LimitError
from birchstream.methods.clustering import Clustering
from birchstream.settings import MAX_ENTRIES, Metric
from birchstream.space import Space
from birchstream.summary import Summary
from birchstream.tables import footer
from birchstream.tables.buffers import from_numpy, to_numpy
from birchstream.tables.locations import open_file, reading, shown

FORMAT_VERSION = 1

_HEADER_KEY, _CHECKSUM_KEY = b"birchstream", b"birchstream.crc32"
_HEAVIEST_ENTRY = 1e50
_UNCOMPRESSED, _FOOTER_BYTES_A_COLUMN = 0, 256
_RowCount = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


@dataclass(frozen=True, eq=False)
class Model:
    clustering: Clustering
    rows: int
    skipped_rows: int
    weight: str | None = None
    """The column that weighted the rows. `predict` skips a row that lacks its value, as `cluster` did."""
    ids: tuple[int, ...] | None = None
    """What `predict` calls each cluster, if not its own number. A stream's clusters have lasting ids."""


class _Version(msgspec.Struct):
    version: int


class _Header(_Version):
    columns: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    metric: Metric
    multipliers: list[Annotated[float, msgspec.Meta(gt=0)]]
    rows: _RowCount
    skipped_rows: _RowCount
    weight: str | None
    clustering: dict[str, Any]
    ids: tuple[Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)], ...] | None = None


def write_model(model: Model, sink: str | os.PathLike[str] | IO[bytes]) -> None:
    clustering = model.clustering
    summary, space = clustering.summary, clustering.space
    header = msgspec.json.encode(
        _Header(
            FORMAT_VERSION,
            space.columns,
            space.metric,
            space.multipliers.tolist(),
            model.rows,
            model.skipped_rows,
            model.weight,
            clustering.to_stored(),
            model.ids,
        )
    )
    arrays = [
        summary.weights,
        clustering.labels,
        summary.set_aside,
        *summary.means.T,
        *summary.squared_deviations.T,
    ]
    schema = _schema(space)
    table = pa.Table.from_arrays([from_numpy(np.ascontiguousarray(array)) for array in arrays], schema=schema)
    with pq.ParquetWriter(
        sink,
        schema,
        compression="none",
        use_dictionary=False,
        write_statistics=False,
        store_schema=False,
        write_page_checksum=True,
    ) as writer:
        writer.write_table(table, row_group_size=MAX_ENTRIES)
        writer.add_key_value_metadata({_HEADER_KEY: header, _CHECKSUM_KEY: _checksum(header)})


def read_model(source: str | os.PathLike[str] | bytes, *, max_bytes: int | None = None) -> Model:
    """A model from a path, a URL or bytes, which need not be trusted."""
    name = "The body" if isinstance(source, bytes) else shown(os.fspath(source))
    with _open(source) as file:
        if max_bytes is not None and file.size() > max_bytes:
            raise LimitError(f"{name} is a model of {file.size():,} bytes. The limit is {max_bytes:,}.")
        try:
            return _read(file)
        except (
            pa.ArrowException,
            OSError,
            msgspec.MsgspecError,
            ValueError,
            KeyError,
            TypeError,
            RecursionError,
        ) as error:
            raise InputError(
                f"{name} is not a usable birchstream model: {str(error).rstrip('.'):.200}."
            ) from error


def _open(source: str | os.PathLike[str] | bytes) -> pa.NativeFile:
    if isinstance(source, bytes):
        return pa.BufferReader(source)
    with reading(os.fspath(source)):
        return open_file(os.fspath(source))


def _read(file: pa.NativeFile) -> Model:
    size = min(max(file.size(), 1), 2**31 - 1)
    parquet = pq.ParquetFile(
        file,
        pre_buffer=False,
        page_checksum_verification=True,
        thrift_string_size_limit=size,
        thrift_container_size_limit=size // 32 + 1,
    )
    header = _header(parquet.metadata.metadata or {})
    space = Space.unscaled(header.columns, header.metric)
    if len(header.multipliers) != space.n_features or not parquet.schema_arrow.equals(_schema(space)):
        raise InputError("its columns are not those that its header names")
    space = Space(space.columns, space.metric, frozen(header.multipliers))
    _check_size(file, parquet.metadata)
    table = parquet.read(use_threads=False)
    table.validate(full=True)
    weights, labels, set_aside, *features = (to_numpy(column.combine_chunks()) for column in table.columns)
    means, deviations = np.hsplit(np.column_stack(features), 2)
    summary = Summary(weights, means, deviations, set_aside.copy())
    _check_entries(summary, space)
    if not ((labels >= NOISE) & (labels < MAX_ENTRIES)).all():
        raise InputError("a cluster number is out of range")
    clustering = Clustering.from_stored(header.clustering, summary, space, labels.copy())
    if header.ids is not None and not len(header.ids) == len(set(header.ids)) == clustering.k:
        raise InputError("it does not have one id for each cluster")
    return Model(clustering, header.rows, header.skipped_rows, header.weight, header.ids)


def _schema(space: Space) -> pa.Schema:
    features = ("x", "y", "z") if space.metric == "haversine" else space.columns
    fields = [("weight", pa.float64()), ("cluster", pa.int32()), ("set_aside", pa.bool_())]
    fields += [
        (f"{part}_{name}", pa.float64()) for part in ("mean", "squared_deviations") for name in features
    ]
    return pa.schema([pa.field(name, kind, nullable=False) for name, kind in fields])


def _checksum(header: bytes) -> bytes:
    return b"%08x" % zlib.crc32(header)


def _header(metadata: dict[bytes, bytes]) -> _Header:
    if _HEADER_KEY not in metadata:
        raise InputError("it is another kind of Parquet file. Models are saved with --model")
    stored = metadata[_HEADER_KEY]
    if metadata.get(_CHECKSUM_KEY) != _checksum(stored):
        raise InputError("its header is damaged")
    version = msgspec.json.decode(stored, type=_Version).version
    if version != FORMAT_VERSION:
        raise InputError(f"it has format version {version}. Upgrade birchstream to open it")
    return msgspec.json.decode(stored, type=_Header)


def _check_size(file: pa.NativeFile, metadata: pq.FileMetaData) -> None:
    """Reads the footer itself: on a damaged one, pyarrow's `RowGroupMetaData.column` aborts the process."""
    text = sum(map(len, metadata.metadata.values()))
    names = sum(len(name.encode()) for name in metadata.schema.names)
    if footer.size(file) > text + 2 * names + _FOOTER_BYTES_A_COLUMN * (metadata.num_columns + 1):
        raise InputError("another program has rewritten it")
    groups = footer.items(footer.read(file), footer.GROUPS)
    entries = sum(abs(group[footer.GROUP_ROWS].value) for group in groups)
    if not 0 < entries <= MAX_ENTRIES or entries * 8 * (metadata.num_columns - 2) > file.size():
        raise InputError(f"it claims {entries:,} entries in {file.size():,} bytes")
    for group in groups:
        chunks = [chunk[footer.CHUNK_DATA].value for chunk in footer.items(group, footer.CHUNKS)]
        shapes = [(chunk[footer.VALUES].value, chunk[footer.CODEC].value) for chunk in chunks]
        if shapes != [(group[footer.GROUP_ROWS].value, _UNCOMPRESSED)] * metadata.num_columns:
            raise InputError("another program has rewritten it")


def _check_entries(summary: Summary, space: Space) -> None:
    with np.errstate(over="ignore", invalid="ignore"):
        sound = (
            ((summary.weights > 0) & (summary.weights <= _HEAVIEST_ENTRY)).all()
            and (np.abs(summary.means) * np.maximum(space.multipliers, 1) <= LARGEST_VALUE).all()
            and (summary.squared_deviations >= 0).all()
            and np.isfinite((summary.squared_deviations * space.multipliers * space.multipliers).sum())
        )
    if not sound:
        raise InputError("an entry holds a number that is out of range")

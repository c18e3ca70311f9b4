"""What an Arrow or Parquet message says it will decode to, checked before any of it is decoded.

A few hundred bytes can declare a billion rows, and a few kilobytes can unpack to gigabytes.
"""

import struct
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.parquet as pq

from birchstream.errors import LimitError
from birchstream.tables.pages import column_chunks, pages

# Fields of the flatbuffer tables in Arrow's Message.fbs.
_HEADER, _DICTIONARY_DATA = 2, 1
_LENGTH, _NODES, _BUFFERS, _COMPRESSION = 0, 1, 2, 3
# Each piece of a column takes about this much memory, however little it holds.
_PIECE_BYTES = 256


class Allowance:
    """The bytes and values that a message may still decode to."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.max_values = max_bytes // 4
        self._bytes = self._values = 0

    def spend(self, size: int = 0, values: int = 0) -> None:
        if size < 0 or values < 0:
            raise ValueError("it declares a negative size")
        self._bytes += size
        self._values += values
        if self._bytes > self.max_bytes:
            raise LimitError(
                f"Decoded, the data would be larger than {self.max_bytes:,} bytes. Send less at once."
            )
        self.check_values(self._values)

    def check_values(self, count: int) -> None:
        if count > self.max_values:
            raise LimitError(f"The data holds more than {self.max_values:,} values. Send fewer rows at once.")


def check_arrow_stream(data: pa.Buffer, allowance: Allowance) -> None:
    """Raises LimitError past the allowance, and ValueError or ArrowException on damage."""
    for message in pa.ipc.MessageReader.open_stream(data):
        if message.type not in ("record batch", "dictionary"):
            continue
        if message.metadata_version < pa.ipc.MetadataVersion.V5:
            raise ValueError("it predates Arrow 1.0")  # Its compression would be declared elsewhere.
        try:
            _check_batch(message, allowance)
        except struct.error:
            raise ValueError("a batch's header is damaged") from None


def check_parquet(
    file: pa.NativeFile, metadata: pq.FileMetaData, leaves: list[int], allowance: Allowance
) -> None:
    """Check the columns to be read. Pages are decoded by their own headers, whatever the footer says."""
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    allowance.check_values(max(metadata.num_rows, sum(abs(group.num_rows) for group in groups)))
    for index in range(len(groups)):
        chunks = column_chunks(file, metadata, index)
        allowance.spend(_PIECE_BYTES * len(chunks))
        for chunk in (chunks[leaf] for leaf in leaves):
            allowance.check_values(chunk.num_values)
            for page in pages(file, chunk):
                allowance.check_values(page.values)
                allowance.spend(max(page.decoded_size, _PIECE_BYTES), page.values * page.is_data)


def _check_batch(message: pa.ipc.Message, allowance: Allowance) -> None:
    metadata = message.metadata.to_pybytes()
    batch = _follow(metadata, _field(metadata, _follow(metadata, 0), _HEADER))
    if message.type == "dictionary":
        batch = _follow(metadata, _field(metadata, batch, _DICTIONARY_DATA))
    if length := _field(metadata, batch, _LENGTH):
        allowance.check_values(struct.unpack_from("<q", metadata, length)[0])
    lengths = [length for length, _ in _pairs(metadata, _field(metadata, batch, _NODES))]
    allowance.spend(values=sum(map(abs, lengths)))
    compressed = _field(metadata, batch, _COMPRESSION)
    size = 0
    for offset, stored in _pairs(metadata, _field(metadata, batch, _BUFFERS)):
        # A compressed buffer starts with its decoded size, or with -1 if it is stored as it is.
        size += max(
            stored, struct.unpack_from("<q", message.body, offset)[0] if compressed and stored else 0, 0
        )
    allowance.spend(max(size, _PIECE_BYTES * len(lengths)))


def _field(data: bytes, table: int, number: int) -> int:
    """Where a table's field lies, or 0 if it is absent."""
    layout = table - struct.unpack_from("<i", data, table)[0]
    if 4 + 2 * number >= struct.unpack_from("<H", data, layout)[0]:
        return 0
    offset: int = struct.unpack_from("<H", data, layout + 4 + 2 * number)[0]
    return offset and table + offset


def _follow(data: bytes, position: int) -> int:
    offset: int = struct.unpack_from("<I", data, position)[0]
    return position + offset


def _pairs(data: bytes, position: int) -> Iterable[tuple[int, int]]:
    """A vector of structs of two int64s."""
    if not position:
        return []
    start = _follow(data, position) + 4
    return struct.iter_unpack("<qq", data[start : start + 16 * struct.unpack_from("<I", data, start - 4)[0]])

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from birchstream.tables import text


@pytest.fixture
def save(tmp_path):
    """Writes text, bytes or columns (as Parquet) under a name, and gives the path."""

    def write(name, content, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        else:
            pq.write_table(pa.table(content), path, **options)
        return path

    return write


@pytest.fixture
def small_blocks(monkeypatch):
    """Lets a few kilobytes of text span many blocks."""
    monkeypatch.setattr(text, "HEAD_BYTES", 1024)
    monkeypatch.setattr(text, "BLOCK_BYTES", 1500)

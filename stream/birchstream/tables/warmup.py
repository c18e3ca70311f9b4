"""Compiling the readers' kernels ahead of their first use."""

import io

import numpy as np
import pyarrow as pa

from birchstream.tables.buffers import from_numpy
from birchstream.tables.delimited import parse_delimited
from birchstream.tables.dialect import Dialect
from birchstream.tables.layout import Layout
from birchstream.tables.matrix import fill_columns
from birchstream.tables.options import ReadSettings
from birchstream.tables.pages import page_at
from birchstream.tables.text import Text

_EMPTY_PAGE = b"\x15\x00\x15\x00\x15\x00\x00"


def compile_kernels() -> None:
    fill_columns(np.empty((1, 1)), [0], [from_numpy(np.zeros(1))])
    text = Text("", lambda: io.BytesIO(b'"a"\n1\n'))
    parse_delimited(text, Dialect(Layout(","), ["a"], True, 1), ReadSettings(), len)
    Layout(",").cut(b'"a"\n')
    page_at(pa.BufferReader(_EMPTY_PAGE), 0)

"""Machine instructions that numba does not offer."""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from birchstream.simd import LANES


def _operation(typer: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(typer))


@_operation
def add_square(_: Any, total: Any, gap: Any) -> Any:
    """`total + gap * gap` in lanes, rounded twice.

    Sums made with this are scikit-learn's to the last bit, and never fall when a gap grows. So a distance
    of exactly eps is judged the same from either end, and from any box around either end.
    """

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        # numba gives its fast-math flags, fusing among them, to any instruction that has none.
        return builder.fadd(values[0], builder.fmul(values[1], values[1], flags=["nsz"]), flags=["nsz"])

    return total(total, gap), generate


@_operation
def at_most(_: Any, first: Any, second: Any) -> Any:
    """A bit for each lane in which `first <= second`."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return _bits(builder, builder.fcmp_ordered("<=", *values))

    return types.intp(first, second), generate


@_operation
def equal(_: Any, first: Any, second: Any) -> Any:
    """A bit for each lane in which two whole numbers are equal."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return _bits(builder, builder.icmp_signed("==", *values))

    return types.intp(first, second), generate


@_operation
def first_bit(_: Any, bits: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.false_bit)

    return types.intp(types.intp), generate


@_operation
def bit_count(_: Any, bits: Any) -> Any:
    return types.intp(types.intp), lambda _context, builder, _signature, values: builder.ctpop(values[0])


@_operation
def replace_if(_: Any, array: Any, position: Any, expected: Any, value: Any) -> Any:
    """Compare and swap: in one atomic step, store `value` if `expected` is there. Says whether it was."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        outcome = builder.cmpxchg(builder.gep(data, [values[1]]), values[2], values[3], "seq_cst")
        return builder.extract_value(outcome, 1)

    return types.boolean(array, types.intp, array.dtype, array.dtype), generate


def _bits(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), cgutils.intp_t)

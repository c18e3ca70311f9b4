"""Sixteen numbers in vector registers, as a numba type.

LLVM vectorises simple loops by itself, but keeps their running sums in memory. With this type a kernel holds
them in registers, which is several times as fast. LLVM maps it onto whatever vector unit the machine has.
Positions are flat offsets into a C-ordered array, and are not checked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import NDArray

LANES = 16

Value = TypeVar("Value", bound=np.floating)
Lanes = Any
"""A vector inside a kernel. It supports +, - and *."""


def aligned_zeros(shape: tuple[int, ...], dtype: type[Value]) -> NDArray[Value]:
    """An array that starts on a cache line. A vector load that straddles two costs double."""
    size = math.prod(shape)
    memory = np.zeros(size + LANES, dtype)
    return memory[-memory.ctypes.data % 64 // memory.itemsize :][:size].reshape(shape)


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Lanes({dtype})")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _LanesType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), LANES))


def _instruction(typer: Callable[..., Any]) -> Callable[..., Any]:
    """Declare an operation. `typer` takes numba types, and gives the signature and the code generator."""
    return cast(Callable[..., Any], intrinsic(typer))


def _lane(index: int) -> Any:
    return ir.Constant(ir.IntType(32), index)


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(
        vector, vector, ir.Constant(ir.VectorType(ir.IntType(32), len(order)), order)
    )


def _repeat(builder: Any, value: Any) -> Any:
    undefined = ir.Constant(ir.VectorType(value.type, LANES), ir.Undefined)
    return _shuffle(builder, builder.insert_element(undefined, value, _lane(0)), [0] * LANES)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.gep(array.data, [values[1]])


def _vector_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    vector = context.get_value_type(_LanesType(signature.args[0].dtype))
    return builder.bitcast(_address(context, builder, signature, values), vector.as_pointer())


@_instruction
def load(_: Any, array: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_vector_address(context, builder, signature, values), align=4)

    return _LanesType(array.dtype)(array, types.intp), generate


@_instruction
def load_strided(_: Any, array: Any, position: Any, stride: Any) -> Any:
    """Every `stride`-th value: one column of sixteen rows."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values)
        vector = ir.Constant(context.get_value_type(signature.return_type), ir.Undefined)
        for lane in range(LANES):
            vector = builder.insert_element(vector, builder.load(address), _lane(lane))
            address = builder.gep(address, [values[2]])
        return vector

    return _LanesType(array.dtype)(array, types.intp, types.intp), generate


@_instruction
def broadcast(_: Any, array: Any, position: Any) -> Any:
    """One value of an array, in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _repeat(builder, builder.load(_address(context, builder, signature, values)))

    return _LanesType(array.dtype)(array, types.intp), generate


@_instruction
def store(_: Any, array: Any, position: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _vector_address(context, builder, signature, values), align=4)
        return context.get_dummy_value()

    return types.none(array, types.intp, _LanesType(array.dtype)), generate


@_instruction
def splat(_: Any, value: Any) -> Any:
    """A float32 or float64 in every lane."""
    return _LanesType(value)(value), lambda _context, builder, _signature, values: _repeat(builder, values[0])


@_instruction
def narrow(_: Any, lanes: Any) -> Any:
    """float64 lanes as float32."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fptrunc(values[0], context.get_value_type(signature.return_type))

    return _LanesType(types.float32)(lanes), generate


@_instruction
def where_less(_: Any, first: Any, second: Any, chosen: Any, otherwise: Any) -> Any:
    """Lane by lane, `chosen if first < second else otherwise`."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", values[0], values[1]), values[2], values[3])

    return chosen(first, second, chosen, otherwise), generate


@_instruction
def pair_sums(_: Any, first: Any, second: Any) -> Any:
    """The sums of neighbouring lanes: eight from `first`, then eight from `second`."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        kind = ir.VectorType(ir.IntType(32), LANES)
        orders = (ir.Constant(kind, list(range(start, 2 * LANES, 2))) for start in (0, 1))
        return builder.fadd(*(builder.shuffle_vector(*values, order) for order in orders))

    return first(first, second), generate


@_instruction
def least(_: Any, lanes: Any) -> Any:
    """The first of the float32 lanes that holds the least value, and that value. None may be negative or NaN.

    Such floats order as their bits do. The lane's number rides in the last four, which the value loses.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integers = ir.VectorType(ir.IntType(32), LANES)
        bits = builder.and_(builder.bitcast(values[0], integers), ir.Constant(integers, [-LANES] * LANES))
        bits, width = builder.or_(bits, ir.Constant(integers, list(range(LANES)))), LANES
        while width > 1:
            width //= 2
            low, high = (_shuffle(builder, bits, list(range(start, start + width))) for start in (0, width))
            bits = builder.select(builder.icmp_signed("<", low, high), low, high)
        best = builder.extract_element(bits, _lane(0))
        lane = builder.zext(builder.and_(best, _lane(LANES - 1)), cgutils.intp_t)
        value = builder.bitcast(builder.and_(best, _lane(-LANES)), ir.FloatType())
        return context.make_tuple(builder, signature.return_type, [lane, value])

    return types.Tuple([types.intp, types.float32])(_LanesType(types.float32)), generate


@_instruction
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """Start to bring a value into the cache. A position outside the array is harmless."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, values), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[ir.IntType(32)] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(
            function, [address, _lane(0), _lane(2), _lane(1)]
        )  # To read, into the second level, as data.
        return context.get_dummy_value()

    return types.none(array, types.intp), generate


def _define_operator(python_operator: Callable[..., Any], llvm_name: str) -> None:
    @_instruction
    def apply(_: Any, first: Any, second: Any) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            return getattr(builder, llvm_name)(*values, flags=["contract"])

        return first(first, second), generate

    def choose(first: Any, second: Any) -> Any:
        if isinstance(first, _LanesType) and first == second:
            return lambda first, second: apply(first, second)
        return None

    overload(python_operator, jit_options={"forceinline": True}, strict=False)(choose)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")

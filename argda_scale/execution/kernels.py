"""What numba kernels are built from: their decorators, and vectors of float32 that LLVM maps to the processor's SIMD.

numba vectorises a loop, but cannot keep a block of sums in registers across one. A vector's width is the
length of a tuple, so that it is part of the kernel's type. Offsets count elements of a C-contiguous array,
and nothing is checked. After editing this file, delete numba's cached kernels.
"""

import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.extending import models, register_model

# Kernels are serial and free the GIL: dask supplies the threads. They allocate nothing, so they need no
# reference counts, which threads would contend for and which double the time to compile.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_INLINED: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True}
_CACHE_ERRORS = (OSError, EOFError, pickle.UnpicklingError)
intrinsic: Callable[[Any], Callable[..., Any]] = extending.intrinsic  # callers omit the first argument
_FLOAT, _INT32, _INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
HAS_AVX512 = bool(binding.get_host_cpu_features().get("avx512f"))


class _Cache(FunctionCache):
    """A cache that is full or damaged costs a compilation, and never the fit."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(*_CACHE_ERRORS):
            return super().load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except _CACHE_ERRORS:
            with suppress(OSError):  # the index was written first, and may now point to an earlier release's code
                os.remove(self._cache_file._index_path)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, and cache the result wherever a cache can be written."""
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # no folder can be written
        compiled._cache = _Cache(function)
    return compiled


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A helper of kernels in the same file. numba's cache does not notice edits in another."""
    return numba.njit(**_OPTIONS, **_INLINED)(function)


class SimdVector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Lanes({width})")


@register_model(SimdVector)
class _SimdVectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: SimdVector) -> None:
        super().__init__(manager, lanes, ir.VectorType(_FLOAT, lanes.width))


def _address(context: Any, builder: Any, signature: Any, values: Any, pointee: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), pointee.as_pointer())


def _call(builder: Any, name: str, values: Any, result: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values, **options)


def _repeat(builder: Any, scalar: Any, width: int) -> Any:
    empty = ir.Constant(ir.VectorType(_FLOAT, width), ir.Undefined)
    zeros = ir.Constant(ir.VectorType(_INT32, width), None)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, _INT32(0)), empty, zeros)


@intrinsic
def load(_: Any, array: Any, offset: Any, width: Any) -> Any:
    """The values at `offset` and after."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.VectorType(_FLOAT, len(width))
        return builder.load(_address(context, builder, signature, values, vector), align=4)

    return SimdVector(len(width))(array, types.int64, width), build


@intrinsic
def store(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values, values[2].type), align=4)

    return types.void(array, types.int64, lanes), build


@intrinsic
def item(_: Any, array: Any, offset: Any) -> Any:
    """One element, without the test for a negative index."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, context.get_data_type(array.dtype)))

    return array.dtype(array, types.int64), build


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to bring an element into the cache. An offset outside the array does no harm."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values, ir.IntType(8))
        to_read, every_level, as_data = _INT32(0), _INT32(3), _INT32(1)
        _call(builder, "llvm.prefetch.p0", [address, to_read, every_level, as_data], ir.VoidType())

    return types.void(array, types.int64), build


def _half(index: int, kind: Any, pointee: Any) -> Callable[..., Any]:
    @intrinsic
    def read(_: Any, array: Any, offset: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.load(builder.gep(_address(context, builder, signature, values, pointee), [_INT32(index)]))

        return kind(array, types.int64), build

    return read


row_at, value_at = _half(0, types.int32, _INT32), _half(1, types.float32, _FLOAT)  # of an element made by `pack`


@intrinsic
def repeat(_: Any, scalar: Any, width: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _repeat(builder, values[0], len(width))

    return SimdVector(len(width))(types.float32, width), build


def _binary(instruction: str) -> Callable[..., Any]:
    @intrinsic
    def operation(_: Any, left: Any, right: Any) -> Any:
        return left(left, right), lambda context, builder, _, values: getattr(builder, instruction)(*values)

    return operation


add, subtract, multiply = _binary("fadd"), _binary("fsub"), _binary("fmul")


def _choice(order: str) -> Callable[..., Any]:
    @intrinsic
    def choose(typing: Any, left: Any, right: Any) -> Any:
        kind = typing.unify_types(types.unliteral(left), types.unliteral(right))

        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            compare = builder.fcmp_ordered if isinstance(kind, types.Float) else builder.icmp_signed
            return builder.select(compare(order, *values[::-1]), *values[::-1])

        return kind(kind, kind), build

    return choose


# Of two signed numbers. numba would compile `min` and `max` as functions of their own for each pair of types.
lesser, greater = _choice("<"), _choice(">")


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, f"llvm.fmuladd.v{left.width}f32", values, values[0].type)

    return left(left, right, addend), build


@intrinsic
def at_most(_: Any, lanes: Any, limit: Any) -> Any:
    """A bit for each lane that does not exceed `limit`."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flags = builder.fcmp_ordered("<=", values[0], _repeat(builder, values[1], lanes.width))
        return builder.zext(builder.bitcast(flags, ir.IntType(lanes.width)), _INT64)

    return types.int64(lanes, types.float32), build


@intrinsic
def minimum(_: Any, left: Any, right: Any) -> Any:
    """Of values that are not NaN. A comparison in its place can become a masked store, which is slow on AMD."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, f"llvm.minnum.v{left.width}f32", values, values[0].type, fastmath=("nnan", "nsz"))

    return left(left, right), build


@intrinsic
def horizontal_sum(_: Any, lanes: Any) -> Any:
    """The sum of a power-of-two number of lanes, added by halves."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, half = values[0], lanes.width // 2
        while half:
            picks = (ir.Constant(ir.VectorType(_INT32, half), list(range(at, at + half))) for at in (0, half))
            vector = builder.fadd(*(builder.shuffle_vector(vector, vector, pick) for pick in picks))
            half //= 2
        return builder.extract_element(vector, _INT32(0))

    return types.float32(lanes), build


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, v: builder.ctpop(v[0])


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest set bit."""
    return types.int64(types.int64), lambda context, builder, _, v: builder.cttz(v[0], ir.IntType(1)(1))


@intrinsic
def pack(_: Any, value: Any, row: Any) -> Any:
    """A non-negative float32 above a row number, in an int64 that sorts by the value and then the row."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.zext(builder.bitcast(values[0], _INT32), _INT64)
        return builder.or_(builder.shl(bits, _INT64(32)), values[1])

    return types.int64(types.float32, types.int64), build


@intrinsic
def packed_value(_: Any, packed: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(builder.trunc(builder.lshr(values[0], _INT64(32)), _INT32), _FLOAT)

    return types.float32(types.int64), build


@intrinsic
def packed_row(_: Any, packed: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.sext(builder.trunc(values[0], _INT32), _INT64)

    return types.int64(types.int64), build

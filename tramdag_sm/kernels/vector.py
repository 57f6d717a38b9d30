"""Arithmetic that compiles to vector instructions.

The C library's ``exp`` and ``log`` are calls, which stop a loop from being
vectorised. These are branch-free and accurate to about one unit in the last place.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from tramdag_sm.arrays import Array
from tramdag_sm.kernels.jit import CHECKS_BOUNDS, inlined

LANES = 4
_VECTOR, _TUPLE = ir.VectorType(ir.DoubleType(), LANES), types.UniTuple(types.float64, LANES)

# Callers do not pass the typing context, which numba's own annotations ask for.
intrinsic: Any = extending.intrinsic

_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_EXP_SERIES = np.array([1 / math.factorial(k) for k in range(2, 14)])
_ATANH_SERIES = np.array([2 / k for k in range(3, 23, 2)])
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_TWO_52, _TWO_52_BITS = 2.0**52, 0x4330000000000000


@intrinsic
def _to_bits(context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], ir.IntType(64))

    return types.int64(types.float64), generate


@intrinsic
def _from_bits(context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], ir.DoubleType())

    return types.float64(types.int64), generate


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Point at four lanes of the array ``args[0]``, from the flat index ``args[1]``."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    if CHECKS_BOUNDS:  # numba checks only its own indexing
        for index in (args[1], builder.add(args[1], args[1].type(LANES - 1))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    return builder.bitcast(builder.gep(array.data, [args[1]]), _VECTOR.as_pointer())


def _to_vector(builder: Any, values: Any) -> Any:
    vector = ir.Constant(_VECTOR, ir.Undefined)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, ir.IntType(32)(lane))
    return vector


def _to_tuple(builder: Any, vector: Any) -> Any:
    lanes = [builder.extract_element(vector, ir.IntType(32)(lane)) for lane in range(LANES)]
    return cgutils.pack_array(builder, lanes)


@intrinsic
def load(context: Any, array: Any, at: Any) -> Any:
    """Read four numbers from a flat index, into a tuple that lives in one register."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _to_tuple(
            builder, builder.load(_address(context, builder, signature, args), align=8)
        )

    return _TUPLE(array, types.int64), generate


@intrinsic
def store(context: Any, array: Any, at: Any, lanes: Any) -> Any:
    """Write four numbers from a flat index on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = _to_vector(builder, cgutils.unpack_tuple(builder, args[2]))
        builder.store(vector, _address(context, builder, signature, args), align=8)
        return context.get_dummy_value()

    return types.none(array, types.int64, _TUPLE), generate


@intrinsic
def multiply_add(context: Any, factor: Any, lanes: Any, addend: Any) -> Any:
    """``factor * lanes + addend``, as one instruction."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = (_to_vector(builder, cgutils.unpack_tuple(builder, a)) for a in args[1:])
        product = builder.fmul(_to_vector(builder, [args[0]] * LANES), left, flags=["contract"])
        return _to_tuple(builder, builder.fadd(product, right, flags=["contract"]))

    return _TUPLE(types.float64, _TUPLE, _TUPLE), generate


@inlined
def times(factor: float, lanes: Any) -> Any:
    """``factor * lanes``."""
    return multiply_add(factor, lanes, (0.0, 0.0, 0.0, 0.0))


@inlined
def add_to(array: Array, at: int, factor: float, lanes: Any) -> None:
    """Add ``factor * lanes`` to four numbers, from a flat index on."""
    store(array, at, multiply_add(factor, lanes, load(array, at)))


@inlined
def exp_and_expm1(x: float) -> tuple[float, float]:
    """``exp(x)`` and ``exp(x) - 1``; zero below -708, and saturating above 709."""
    clamped = -708.0 if x < -708.0 else (709.0 if x > 709.0 else x)
    exponent = np.floor(clamped * 1.4426950408889634 + 0.5)
    rest = (clamped - exponent * _LOG2_HIGH) - exponent * _LOG2_LOW
    # Short chains, which run side by side, in place of one long one.
    square = rest * rest
    fourth, c = square * square, _EXP_SERIES
    low = (c[0] + c[1] * rest) + square * (c[2] + c[3] * rest)
    middle = (c[4] + c[5] * rest) + square * (c[6] + c[7] * rest)
    high = (c[8] + c[9] * rest) + square * (c[10] + c[11] * rest)
    series = (low + fourth * (middle + fourth * high)) * square + rest
    power = _from_bits(_to_bits(exponent + (_TWO_52 + 1023.0)) << 52)
    power = 0.0 if x < -708.0 else power
    return power * series + power, power * series + (power - 1.0)


@inlined
def log(x: float) -> float:
    """The logarithm of a finite number; minus infinity unless it is positive."""
    bits = _to_bits(x)
    biased = ((bits + (0x3FF0000000000000 - _SQRT_HALF_BITS)) >> 52) & 0x7FF
    mantissa = _from_bits(bits - ((biased - 1023) << 52))
    exponent = _from_bits(biased | _TWO_52_BITS) - (_TWO_52 + 1023.0)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square = ratio * ratio
    fourth, c = square * square, _ATANH_SERIES
    low = (c[0] + c[1] * square) + fourth * (c[2] + c[3] * square)
    high = (c[4] + c[5] * square) + fourth * (c[6] + c[7] * square)
    eighth = fourth * fourth
    series = low + eighth * (high + eighth * (c[8] + c[9] * square))
    value = exponent * 0.6931471805599453 + (series * square + 2.0) * ratio
    return value if x > 1e-307 else -np.inf

"""Arithmetic that compiles to vector instructions.

The C library's ``exp`` and ``log`` are calls, which stop a loop from being
vectorised. These are branch-free and accurate to about one unit in the last place.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types

from tramdag_sm.kernels.jit import inlined

LANES = 4

# Callers do not pass the typing context, which numba's own annotations ask for.
intrinsic: Any = extending.intrinsic

_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_EXP_SERIES = np.array([1 / math.factorial(k) for k in range(13, 1, -1)])
_ATANH_SERIES = np.array([2 / k for k in range(21, 1, -2)])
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


@intrinsic
def multiply_add(
    context: Any, out: Any, at: Any, factor: Any, source: Any, start: Any, base: Any, origin: Any
) -> Any:
    """``out[at:] = factor * source[start:] + base[origin:]`` on four lanes of flat memory."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = ir.VectorType(ir.DoubleType(), LANES)

        def pointer(position: int) -> Any:
            array = context.make_array(signature.args[position])(context, builder, args[position])
            address = builder.gep(array.data, [args[position + 1]])
            return builder.bitcast(address, lanes.as_pointer())

        factors = ir.Constant(lanes, ir.Undefined)
        for lane in range(LANES):
            factors = builder.insert_element(factors, args[2], ir.IntType(32)(lane))
        product = builder.fmul(factors, builder.load(pointer(3), align=8), flags=["contract"])
        total = builder.fadd(product, builder.load(pointer(5), align=8), flags=["contract"])
        builder.store(total, pointer(0), align=8)
        return context.get_dummy_value()

    index = types.int64
    return types.none(out, index, types.float64, source, index, base, index), generate


@inlined
def exp_and_expm1(x: float) -> tuple[float, float]:
    """``exp(x)`` and ``exp(x) - 1``; zero below -708, and saturating above 709."""
    clamped = -708.0 if x < -708.0 else (709.0 if x > 709.0 else x)
    exponent = np.floor(clamped * 1.4426950408889634 + 0.5)
    rest = (clamped - exponent * _LOG2_HIGH) - exponent * _LOG2_LOW
    series = 0.0
    for k in range(12):
        series = series * rest + _EXP_SERIES[k]
    series = series * rest * rest + rest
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
    series = 0.0
    for k in range(10):
        series = series * square + _ATANH_SERIES[k]
    value = exponent * 0.6931471805599453 + (series * square + 2.0) * ratio
    return value if x > 1e-307 else -np.inf

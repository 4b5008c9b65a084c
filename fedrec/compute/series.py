"""The logarithm and the exponential as series, which vectorise. The C library's do not.

They are for normal, finite float32 numbers: `log` from 1e-37 up, and `exp` within 87 of zero.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fedrec.compute.parallel import subroutine

f32 = np.float32


@intrinsic
def _bits(typing: Any, number: Any) -> Any:
    return types.int32(types.float32), lambda _, b, __, given: b.bitcast(given[0], ir.IntType(32))


@intrinsic
def _from_bits(typing: Any, bits: Any) -> Any:
    return types.float32(types.int32), lambda _, b, __, given: b.bitcast(given[0], ir.FloatType())


@subroutine
def log(x: np.float32) -> np.float32:
    bits = _bits(x)
    exponent = np.int32((bits - 0x3F3504F3) >> 23)  # leaves a mantissa within sqrt(2) of 1
    mantissa = _from_bits(np.int32(bits - (exponent << 23)))
    s = (mantissa - f32(1)) / (mantissa + f32(1))
    z = s * s
    series = f32(2) + z * (f32(2 / 3) + z * (f32(2 / 5) + z * (f32(2 / 7) + z * f32(2 / 9))))
    return f32(f32(exponent) * f32(0.6931471805599453) + s * series)


@subroutine
def exp(x: np.float32) -> np.float32:
    twos = np.floor(x * f32(1.4426950408889634) + f32(0.5))
    r = x - twos * f32(0.6931471805599453)
    tail = f32(1 / 24) + r * (f32(1 / 120) + r * (f32(1 / 720) + r * f32(1 / 5040)))
    series = f32(1) + r * (f32(1) + r * (f32(1 / 2) + r * (f32(1 / 6) + r * tail)))
    return f32(series * _from_bits(np.int32((np.int32(twos) + 127) << 23)))

"""Rounds features to float16."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainable.errors import InputError

_ROUNDS_TO_INFINITY = 65520.0
_MANTISSA_BITS, _DROPPED_BITS = 23, 13
_EXPONENT = 0xFF << _MANTISSA_BITS
_SMALLEST_EXPONENT = 113 << _MANTISSA_BITS  # float32's for 2⁻¹⁴, below which float16's steps stop shrinking
_SIGN = 0x8000


def half_precision(place: str, features: NDArray[Any]) -> NDArray[np.float16]:
    """`features.astype(float16)` in C order, refusing values that it cannot hold."""
    lowest, highest = float(features.min()), float(features.max())
    if not np.isfinite([lowest, highest]).all():
        raise InputError(f"{place}: the features hold NaN or infinity. Extract them again.")
    if (largest := max(-lowest, highest)) >= _ROUNDS_TO_INFINITY:
        raise InputError(
            f"{place}: a feature of magnitude {largest:g} is past half precision's 65,504. "
            "Scale the features down."
        )
    if features.dtype != np.float32:
        return np.ascontiguousarray(features, np.float16)

    # NumPy converts one value at a time, more slowly than a disk delivers them. Adding a power of two
    # 2¹³ times a value's own makes the processor round it to float16's steps, many values at once.
    bits = np.ascontiguousarray(features).view(np.uint32)
    power = bits & _EXPONENT
    power.clip(_SMALLEST_EXPONENT, _EXPONENT, out=power)
    power += _DROPPED_BITS << _MANTISSA_BITS
    rounded = np.abs(bits.view(np.float32))
    rounded += power.view(np.float32)
    steps = rounded.view(np.uint32)
    steps -= power
    power -= _SMALLEST_EXPONENT + (_DROPPED_BITS << _MANTISSA_BITS)
    power >>= _DROPPED_BITS  # now float16's exponent, less the one that the leading bit of `steps` adds
    steps += power
    np.right_shift(bits, 16, out=power)
    power &= _SIGN
    steps |= power
    half: NDArray[np.float16] = steps.astype(np.uint16).view(np.float16)
    return half

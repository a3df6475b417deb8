"""Which template and which multiplication a convolution gets on a device."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ringlet.compiler.templates.dense import dense
from ringlet.compiler.templates.depthwise import depthwise, suits_depthwise
from ringlet.compiler.templates.dots import LONGEST_HALF_SUM, by_channel, choose_dot
from ringlet.graph import Array, DType
from ringlet.kernel import Convolution, View
from ringlet.targets import Dot
from ringlet.targets.opencl.target import (
    BYTE_DOT,
    HALF_DOT,
    PACKED_DOT,
    WIDENED_HALF_DOT,
    OpenCLTarget,
)

# Rounding the weights, and each partial sum, may add this much to a sum of halves.
_HEADROOM = (1 + 2**-11) ** (2 * LONGEST_HALF_SUM)
# A vector of half sums stands beside its two of float32 totals.
_VECTORS_PER_HALF_SUM = 3
# What a tile of one sum needs beside it.
_SPARE_REGISTERS = 3


def convolve(convolution: Convolution, target: OpenCLTarget) -> None:
    if not convolution.output.size:
        return
    dot, weights = choose_dot(convolution, target), convolution.filter
    is_depthwise = suits_depthwise(convolution)
    if target.stores_halves and dot.weight.is_float and _suits_halves(weights):
        dot, convolution = _half_dot(convolution, target), _with_half_weights(convolution)
    # For a depthwise filter, bringing four rows' taps together would cost more than it saves.
    if dot is BYTE_DOT or (dot is PACKED_DOT and is_depthwise):
        # Wider weights take the same multiplication, and spare the passes that correct an offset.
        fits = isinstance(weights, np.ndarray) and np.array_equal(weights.astype(np.int8), weights)
        dot = BYTE_DOT if fits else replace(BYTE_DOT, weight=DType.INT16)
    target = replace(target, registers=_registers(convolution, dot, target))
    (depthwise if is_depthwise else dense)(convolution, dot, target)


def _registers(convolution: Convolution, dot: Dot, target: OpenCLTarget) -> int:
    """A small layer gets small tiles, so that there are enough of them."""
    registers = target.registers
    if dot is HALF_DOT and not suits_depthwise(convolution):
        registers = registers // _VECTORS_PER_HALF_SUM + 1
    if target.enough_tiles == 1:
        return registers
    sums = convolution.output.size // (target.lanes(dot.accumulator) * target.enough_tiles)
    return min(registers, max(sums, 1) + _SPARE_REGISTERS)


def _suits_halves(weights: Array | View) -> bool:
    """Only weights that are known can be scaled to fit."""
    return isinstance(weights, np.ndarray) and bool(np.abs(weights).max() < 2.0**100)


def _half_dot(convolution: Convolution, target: OpenCLTarget) -> Dot:
    """A layer that uses each weight once waits for memory, and gains nothing by rounding more."""
    reuses_weights = convolution.output.size > convolution.output.shape[3]
    # The depthwise template adds all of a window's products in one sum.
    taps = math.prod(convolution.filter.shape[2:])
    is_too_long = suits_depthwise(convolution) and taps > LONGEST_HALF_SUM
    pays = target.has_float16 and reuses_weights and not is_too_long
    return HALF_DOT if pays else WIDENED_HALF_DOT


def _with_half_weights(convolution: Convolution) -> Convolution:
    """Scales each channel by a power of two, so that no short sum exceeds its largest input."""
    weights, own_scales = np.asarray(convolution.filter, np.float32), convolution.filter_scales
    largest = np.sort(np.abs(by_channel(weights)))[:, -LONGEST_HALF_SUM:]
    reach = largest.sum(axis=1).reshape(weights.shape[:2]).max(axis=0)
    scales = np.ldexp(np.float32(1), np.frexp(np.maximum(reach * _HEADROOM, 2.0**-100))[1])
    return replace(
        convolution,
        filter=(weights / scales.reshape(-1, 1, 1, 1)).astype(np.float16),
        filter_scales=scales if own_scales is None else scales * own_scales,
    )

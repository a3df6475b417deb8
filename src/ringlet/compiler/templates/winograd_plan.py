"""Chooses whether a convolution uses Winograd's method, on which squares and in which bands."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ringlet.compiler.templates.dots import choose_dot
from ringlet.compiler.templates.winograd_transform import (
    FLOAT_TRANSFORMS,
    INTEGER_TRANSFORMS,
    Transform,
)
from ringlet.compiler.tiling import even_tile
from ringlet.graph import DType
from ringlet.kernel import Convolution, View
from ringlet.targets import Dot, Target
from ringlet.targets.target import FLOAT_DOT

# A band's transformed inputs and outputs lie on its thread's stack.
_MOST_BAND_BYTES, _MOST_BAND_SQUARES, _FEWEST_BAND_SQUARES = 192 << 10, 16, 6
_MOST_CACHED_WEIGHT_BYTES = 640 << 10
_FAR_BYTES_PER_CYCLE = 14
# Code for small tiles must compile quickly, and the transforms do not.
_FEWEST_REGISTERS = 16
_WORTHWHILE_SHARE = 0.85
# For each vector that is transformed, and what is added where it must leave the cache.
_TRANSFORM_CYCLES, _UNCACHED_CYCLES = {DType.FLOAT32: 3, DType.INT16: 2.3}, 2


@dataclass(frozen=True)
class WinogradPlan:
    transform: Transform
    dot: Dot
    # Squares down and across that are transformed, multiplied and transformed back in one go.
    band: tuple[int, int]
    is_banded: bool
    cycles: float


def plan_winograd(convolution: Convolution, target: Target) -> WinogradPlan | None:
    """None where the direct method is as good."""
    _, height, width, _ = convolution.output.shape
    plans = [
        _plan(convolution, transform, target)
        for transform in _transforms(convolution, target)
        if transform.side <= min(height, width)
    ]
    if not plans:
        return None
    enough = _WORTHWHILE_SHARE * _direct_cycles(convolution, target)
    for plan in sorted(plans, key=lambda plan: plan.cycles):
        is_float = plan.transform.dtype.is_float
        if plan.cycles < enough and (is_float or plan.transform.is_exact_for(convolution)):
            return plan
    return None


def _transforms(convolution: Convolution, target: Target) -> tuple[Transform, ...]:
    _, outputs, *window, _ = convolution.filter.shape
    is_plain = convolution.strides == convolution.dilations == (1, 1) and convolution.groups == 1
    is_known = convolution.has_one_known_filter and not isinstance(convolution.bias, View)
    if not (is_plain and is_known and window == [3, 3]) or target.registers < _FEWEST_REGISTERS:
        return ()
    if convolution.accumulator is DType.FLOAT32:
        return FLOAT_TRANSFORMS
    fills_vectors = outputs >= target.lanes(DType.INT32)
    return INTEGER_TRANSFORMS if convolution.input.dtype.bits == 8 and fills_vectors else ()


def _direct_cycles(convolution: Convolution, target: Target) -> float:
    dot, weights = choose_dot(convolution, target), math.prod(convolution.filter.shape)
    pixels = math.prod(convolution.output.shape[1:3])
    multiplying = pixels * weights / target.lanes(dot.accumulator) / dot.depth / 2
    return max(multiplying, weights * dot.weight.numpy.itemsize / _FAR_BYTES_PER_CYCLE)


def _plan(convolution: Convolution, transform: Transform, target: Target) -> WinogradPlan:
    _, height, width, outputs = convolution.output.shape
    inputs, points, dtype = convolution.input.shape[3], transform.span**2, transform.dtype
    dot = next(each for each in (FLOAT_DOT, *target.integer_dots()) if each.weight is dtype)
    input_vectors = -(-inputs // target.lanes(dtype))
    output_vectors = -(-outputs // target.lanes(dot.accumulator))

    down, across = -(-height // transform.side), -(-width // transform.side)
    weight_bytes = points * inputs * outputs * dtype.numpy.itemsize
    square_bytes = points * (inputs * dtype.numpy.itemsize + outputs * 4)
    most = min(_MOST_BAND_BYTES // square_bytes, _MOST_BAND_SQUARES)
    is_banded = most >= _FEWEST_BAND_SQUARES and weight_bytes <= _MOST_CACHED_WEIGHT_BYTES
    band = _best_band(down, across, most) if is_banded else (down, across)
    squares = -(-down // band[0]) * -(-across // band[1]) * math.prod(band)
    is_banded &= squares > math.prod(band)

    multiplying = squares * points * -(-inputs // dot.depth) * output_vectors / 2
    is_cached = is_banded or squares * square_bytes <= _MOST_BAND_BYTES
    per_vector = _TRANSFORM_CYCLES[dtype] + _UNCACHED_CYCLES * (not is_cached)
    transforming = squares * points * (input_vectors + output_vectors) * per_vector
    cycles = max(multiplying, weight_bytes / _FAR_BYTES_PER_CYCLE) + transforming
    return WinogradPlan(transform, dot, band, is_banded, cycles)


def _best_band(down: int, across: int, most: int) -> tuple[int, int]:
    def waste(band: tuple[int, int]) -> float:
        return -(-down // band[0]) * -(-across // band[1]) * (math.prod(band) + 2)

    heights = {even_tile(down, count) for count in range(1, min(most, down) + 1)}
    return min([(rows, even_tile(across, most // rows)) for rows in sorted(heights)], key=waste)

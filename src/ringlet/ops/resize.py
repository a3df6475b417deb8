"""Resizing images. Positions and weights are worked out when compiling."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count

import numpy as np

from ringlet.graph import Array, DType, Shape, round_half_away
from ringlet.kernel import Computed, Expr, View, constant, multiply_add
from ringlet.kernel.view import stored
from ringlet.ops.core import (
    ANY,
    INDICES,
    REAL,
    Fault,
    Input,
    Move,
    Moving,
    Option,
    Output,
    Runtimes,
    Scales,
    dequantize,
    operator,
    plain,
    quantize,
    same_parameters,
)
from ringlet.ops.limits import Limited, Limits
from ringlet.ops.moving import integers, replaced

# The integer references hold positions with this many bits after the point.
_POSITION_BITS = 10
# LiteRT blends uint8 in float32, which rounds nothing if the weights have so few bits in all.
_EXACT_IN_FLOAT32 = 14
# Bounds the tables, and keeps every position exact in float32.
_LONGEST_SIDE = 1 << 22


class Resize(Limited, Moving):
    """Converters leave many that keep the size or spread one pixel, and those are moves."""

    input = Input(ANY, rank=4)
    size = Input(INDICES, rank=1, static=True)
    output = Output(input)
    align_corners = Option(False)
    half_pixel_centers = Option(False)
    scales = Scales.SHARED
    litert_limits = micro_limits = Limits(int32=True)
    takes_images = True

    def shapes(self) -> Sequence[Shape]:
        batch, *sides, channels = self.input.shape
        size = integers(self.size, 2, least=1)
        if 0 in sides:
            raise self.input.fault("shape", f"has shape {list(self.input.shape)}; expected pixels")
        if max(size) > _LONGEST_SIDE:
            raise self.size.fault("limit", f"is {list(size)}; the limit is {_LONGEST_SIDE:,}")
        return [(batch, *size, channels)]

    @property
    def takes_epilogue(self) -> bool:  # type: ignore[override]
        return not any(self.moves())

    def moves(self) -> Iterator[Move]:
        is_shifted = self.align_corners and self.half_pixel_centers
        sides = zip(self.input.shape, self.output.shape, strict=True)
        if not is_shifted and all(old in (1, new) for old, new in sides):
            yield Move(self.output, self.input.broadcast_to(self.output.shape))

    def emit(self) -> None:
        if any(self.moves()):
            super().emit()
        else:
            self.resample()

    def resample(self) -> None:
        raise NotImplementedError

    def ratio(self, axis: int) -> tuple[int, int]:
        """So many input pixels span as much as so many output pixels."""
        old, new = self.input.shape[axis], self.output.shape[axis]
        return (old - 1, new - 1) if self.align_corners and new > 1 else (old, new)

    def centres(self, axis: int) -> Array:
        """Where each output pixel lies in the input, in the references' float32 arithmetic."""
        old, new = self.ratio(axis)
        pixels = np.arange(self.output.shape[axis], dtype=np.float32)
        return (pixels + 0.5 * self.half_pixel_centers) * (np.float32(old) / np.float32(new))


@operator("RESIZE_NEAREST_NEIGHBOR")
class ResizeNearest(Resize):
    """Each output pixel is a copy of the nearest input pixel."""

    runtimes = Runtimes(litert="float32 int8 uint8 int16 int32 bool", micro="float32 int8 int16")

    def _axis(self, axis: int) -> tuple[int, int, Callable[[Expr], Expr]]:
        """The output as runs of equal pixels: how many, how long, and each one's source."""
        nearest = (round_half_away if self.align_corners else np.floor)(self.centres(axis))
        sources = np.minimum(nearest, self.input.shape[axis] - 1).astype(np.int32)
        repeats = int(np.gcd.reduce(np.unique(sources, return_counts=True)[1]))
        return len(sources) // repeats, repeats, _table(sources[::repeats])

    def resample(self) -> None:
        batch, _, _, channels = self.input.shape
        (*rows, row), (*columns, column) = self._axis(1), self._axis(2)
        shape = (batch, *rows, *columns, channels)
        source = self.input.mapped(shape, lambda n, y, _, x, __, c: (n, row(y), column(x), c))
        Move(self.output.reshaped(*shape), source).emit()


def _table(values: Array) -> Callable[[Expr], Expr]:
    """Looks an index up; evenly spaced positions need no table, and no gather either."""
    step = int(values[min(1, len(values) - 1)] - values[0])
    if (np.diff(values) == step).all():
        return lambda index: index * step + int(values[0])
    return constant(values, DType.INT32).__getitem__


@dataclass(frozen=True)
class Taps:
    """For each output pixel along an axis: two input pixels, and the weight of the second."""

    axis: int
    lower: Array
    upper: Array
    weights: Array

    @staticmethod
    def at(positions: Array, image: View, axis: int) -> Taps:
        lower = np.clip(np.floor(positions), 0, image.shape[axis] - 1)
        upper = np.clip(np.ceil(positions), 0, image.shape[axis] - 1)
        return Taps(axis, lower.astype(np.int32), upper.astype(np.int32), positions - lower)

    @cached_property
    def _effective_weights(self) -> Array:
        return np.where(self.lower == self.upper, 0, self.weights)

    @cached_property
    def bits(self) -> int:
        """How many the weights need after the point."""
        return next(bits for bits in count() if not (self._effective_weights * 2.0**bits % 1).any())

    def in_floats(self, image: View, may_fuse: bool) -> View:
        def blend(a: Expr, b: Expr, index: Expr) -> Expr:
            rest, weight = a * constant(1 - self.weights)[index], constant(self.weights)[index]
            return multiply_add(b, weight, rest) if may_fuse else b * weight + rest

        return self._applied(image, DType.FLOAT32, blend)

    def in_integers(self, image: View, dtype: DType) -> View:
        """The exact results, with `bits` more bits after the point."""
        weights = constant(self._effective_weights * 2**self.bits, dtype)

        def blend(a: Expr, b: Expr, index: Expr) -> Expr:
            a, b = a.cast(dtype), b.cast(dtype)
            return (a << self.bits) + (b - a) * weights[index]

        return self._applied(image, dtype, blend)

    def _applied(self, image: View, dtype: DType, blend: Callable[..., Expr]) -> View:
        axis, sides = self.axis, (_table(self.lower), _table(self.upper))

        def pixel(*index: Expr) -> Expr:
            ends = (image[*index[:axis], side(index[axis]), *index[axis + 1 :]] for side in sides)
            return blend(*ends, index[axis])

        return Computed(dtype, replaced(image.shape, axis, len(self.weights)), pixel)


@operator("RESIZE_BILINEAR")
class ResizeBilinear(Resize):
    """Each output pixel is a weighted mean of the four input pixels around it.

    Where the references' rounded step runs past the end of the input, Ringlet takes the edge.
    """

    input = Input(REAL | plain(DType.INT8, DType.UINT8, DType.INT16), rank=4)
    runtimes = Runtimes(litert="float32 int8 uint8 int16", micro="float32 int8")

    def check(self) -> Iterator[Fault]:
        if self.align_corners and self.half_pixel_centers:
            yield Fault("option", "align_corners and half_pixel_centers are set; expected only one")

    def _real_positions(self, axis: int) -> Array:
        return self.centres(axis) - 0.5 * self.half_pixel_centers

    def _rounded_positions(self, axis: int) -> Array:
        (old, new), one = self.ratio(axis), 1 << _POSITION_BITS
        step = (old * one + new // 2) // new
        start = step // 2 - one // 2 if self.half_pixel_centers else 0
        return (np.arange(self.output.shape[axis]) * step + start) / one

    def _passes(self, positions: Callable[[int], Array]) -> list[Taps]:
        """One axis after the other. Whole rows blend cheaply, so they take the larger share."""
        axes = (1, 2) if self.output.shape[1] < self.input.shape[1] else (2, 1)
        return [Taps.at(positions(axis), self.input, axis) for axis in axes]

    def resample(self) -> None:
        dtype = self.input.dtype
        is_real = dtype.is_float or not same_parameters(self.input, self.output)
        is_rounded = dtype.is_signed and not is_real
        first, second = self._passes(
            self._rounded_positions if is_rounded else self._real_positions
        )
        if is_real:
            self.output.assign(self._in_floats(first, second))
        elif is_rounded or first.bits + second.bits <= _EXACT_IN_FLOAT32:
            self.output.assign(self._in_integers(first, second))
        else:
            self._term_by_term(*sorted((first, second), key=lambda taps: taps.axis))

    def _in_floats(self, first: Taps, second: Taps) -> View:
        image = self.input.converted(DType.FLOAT32, partial(dequantize, source=self.input))
        may_fuse = self.output.is_float
        image = second.in_floats(stored(first.in_floats(image, may_fuse)), may_fuse)
        return image.converted(self.output.dtype, partial(quantize, target=self.output))

    def _in_integers(self, first: Taps, second: Taps) -> View:
        """Common factors have weights of a few bits, and then 16-bit lanes hold every sum."""
        code, bits = self.input.dtype, first.bits + second.bits

        def holding(fraction_bits: int) -> DType:
            needed = code.bits + fraction_bits + (not code.is_signed)
            return next(t for t in (DType.INT16, DType.INT32, DType.INT64) if t.bits >= needed)

        def rounded(total: Expr) -> Expr:
            if bits and code.is_signed:
                # Halves round away from the code 0.
                total += total >> (total.dtype.bits - 1)
            return ((total + (1 << bits >> 1)) >> bits).cast(code)

        halfway = stored(first.in_integers(self.input, holding(first.bits)))
        return second.in_integers(halfway, holding(bits)).converted(code, rounded)

    def _term_by_term(self, rows: Taps, columns: Taps) -> None:
        """LiteRT's uint8 arithmetic, in which the order of the roundings decides ties."""

        def sides(taps: Taps, index: Expr) -> list[tuple[Expr, Expr]]:
            both = (taps.lower, 1 - taps.weights), (taps.upper, taps.weights)
            return [(_table(pixels)(index), constant(weights)[index]) for pixels, weights in both]

        for n, y, x, c in self.output.indices():
            first, *others = (
                self.input[n, row, column, c].cast(DType.FLOAT32) * row_weight * column_weight
                for column, column_weight in sides(columns, x)
                for row, row_weight in sides(rows, y)
            )
            self.output[n, y, x, c] = (sum(others, first) + 0.5).cast(DType.UINT8)

    def unsupported_forms(self, target: str) -> Iterator[str]:
        overruns = (self._rounded_positions(axis)[-1] >= self.input.shape[axis] for axis in (1, 2))
        if self.input.dtype.is_signed and any(overruns):
            yield "a step that, once rounded, runs past the end of the input"

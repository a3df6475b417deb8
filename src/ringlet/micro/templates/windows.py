"""The windows of a few pixels, each as one row of operands for a dot product."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TypeVar

import numpy as np

from ringlet.graph import Array
from ringlet.kernel import (
    Convolution,
    Expr,
    Index,
    const,
    constant,
    let,
    serial,
    unravel,
    when,
)
from ringlet.kernel.builder import read, write
from ringlet.kernel.lanes import broadcast
from ringlet.kernel.linear import Linear
from ringlet.micro.stage import Scratch
from ringlet.micro.templates.common import Input, window_index
from ringlet.targets.c.target import CTarget
from ringlet.targets.target import Dot

_UNROLLED_COPIES = 4
_UNROLLED_LOADS = 12
_FEW_CHANNELS = 8

Offsets = TypeVar("Offsets", int, Array)


class Windows:
    """They are gathered, padded and widened in scratch memory, unless the input serves as it is."""

    def __init__(self, convolution: Convolution, dot: Dot, target: CTarget) -> None:
        self.convolution, self.dot, self.target = convolution, dot, target
        self._input, stored = Input(convolution.input), convolution.input.dtype
        self._dtype = dot.activation if dot.depth > 1 else stored
        self._widths = target.load_widths(stored, self._dtype) if dot.depth > 1 else (1,)
        self._parts = target.unpacked_parts(stored, self._dtype)
        _, _, height, width, depth = convolution.filter.shape
        is_adjacent = convolution.dilations[1] == 1 and self._input.strides[2] == depth
        # With few channels, a whole row of the window is copied as one run.
        self._span = width if is_adjacent and depth < _FEW_CHANNELS else 1
        self._run = self._span * depth
        # The pixels' operands take turns in the scratch, unless that would waste much of each run.
        self._is_interleaved = -self._run % dot.depth <= 1
        self._padded_run = self._run + -self._run % dot.depth * self._is_interleaved
        length = height * width // self._span * self._padded_run
        self._length = length + -length % dot.depth
        is_one_read = height * width == 1 and depth % (dot.depth * self._parts) == 0
        is_ready = self._parts == 1 or convolution.output.shape[:3] == (1, 1, 1)
        self._is_in_place = is_one_read and is_ready and not any(map(any, convolution.margins))
        self.steps_per_read = self._parts if self._is_in_place else 1
        self.reads = self._length // (dot.depth * self.steps_per_read)

    def most_pixels(self, scratch_bytes: int) -> int:
        row_bytes = self._length * self._dtype.numpy.itemsize
        return self.convolution.output.size if self._is_in_place else scratch_bytes // row_bytes

    def arranged(self, weights: Array) -> Array:
        """Each row of weights in the order of a window's operands."""
        runs = weights.reshape(len(weights), -1, self._run)[:, :, self._order()]
        runs = np.pad(runs, [(0, 0), (0, 0), (0, self._padded_run - self._run)])
        rows = runs.reshape(len(weights), -1)
        return np.pad(rows, [(0, 0), (0, self._length - rows.shape[1])])

    def _pieces(self) -> Iterator[tuple[int, int, int]]:
        """A run as stretches of equal loads: the start, the loads' width and their number."""
        start = 0
        for width in self._widths:
            count = (self._run - start) // width
            yield start, width, count
            start += width * count

    def _order(self) -> Array:
        """Unpacking shuffles the elements of each load."""
        order = np.arange(self._run)
        for start, width, count in self._pieces():
            if count and width > 1:
                stretch = order[start : start + width * count].reshape(count, -1, self._parts)
                order[start : start + width * count] = stretch.transpose(0, 2, 1).flatten()
        return order

    def gather(self, first: Expr, pixels: int, group: Expr) -> None:
        """Makes `operands` give the windows of so many pixels of the output."""
        self._channel = group * self.convolution.filter.shape[4]
        if self._is_in_place:
            self._origins = [self._origin(first + pixel) for pixel in range(pixels)]
            return
        self._scratch = Scratch(self._dtype, pixels * self._length)
        self._stretch = pixels if self._is_interleaved else 1
        self._pixel_distance = self.dot.depth if self._is_interleaved else self._length
        _, _, height, width, _ = self.convolution.filter.shape
        row_step, column_step = self.convolution.dilations
        for pixel in serial(pixels):
            n, y, x = self._position(first + pixel)
            top, has_rows = window_index(self.convolution, 0, y, 0, (height - 1) * row_step + 1)
            left, has_all = window_index(self.convolution, 1, x, 0, (width - 1) * column_step + 1)
            with when(has_rows & has_all):
                loads = sum(count for _, _, count in self._pieces())
                for row, column, start in self._runs(pixel, _UNROLLED_LOADS // loads):
                    self._copy(start, n, top + row * row_step, left + column * column_step)
            with when(~(has_rows & has_all)):
                self._gather_at_edge(pixel, n, y, x)

    def _runs(self, pixel: Expr, most_unrolled: int = 0) -> Iterator[tuple[Index, Index, Expr]]:
        """Each run's row and column in the window, and its start in the scratch."""
        _, _, height, width, _ = self.convolution.filter.shape
        runs = width // self._span
        for row in range(height) if height * runs <= most_unrolled else serial(height):
            for column in range(runs) if runs <= most_unrolled else serial(runs):
                start = (row * runs + column) * self._padded_run * self._stretch
                yield row, column, start + pixel * self._pixel_distance

    def _gather_at_edge(self, pixel: Expr, n: Expr, y: Expr, x: Expr) -> None:
        for row, column, start in self._runs(pixel):
            at_y, has_row = window_index(self.convolution, 0, y, row)
            at_x, has_columns = window_index(self.convolution, 1, x, column, self._span)
            with when(has_row & has_columns):
                self._copy(start, n, at_y, at_x)
            with when(~(has_row & has_columns)):
                self._fill(start)
                with when(has_row & (self._span > 1)):
                    self._copy_what_exists(start, n, at_y, x)

    def operands(self, pixel: int, number: Index) -> list[Expr]:
        """Those of `steps_per_read` multiplications."""
        size = self.dot.depth * self.steps_per_read
        if self._is_in_place:
            value = self._input.read((*self._origins[pixel], self._channel + number * size), size)
        else:
            start = Linear.sum([(number, size * self._stretch)], pixel * self._pixel_distance)
            value = read(self._scratch, start.consecutive(size))
        return self.target.unpacked(value, self.dot.activation)

    def _position(self, pixel: Expr) -> list[Expr]:
        return list(map(let, unravel(pixel, self.convolution.output.shape[:3])))

    def _origin(self, pixel: Expr) -> tuple[Index, ...]:
        """Where pixels are evenly spaced, the divisions cancel and leave constant distances."""
        n, y, x = unravel(pixel, self.convolution.output.shape[:3])
        (rows, columns), (top, left) = self.convolution.strides, self.convolution.padding
        return n, y * rows - top, x * columns - left

    def _loads(self) -> Iterator[tuple[Index, int, int]]:
        """For each load of a run: its start, as a loop's part and a fixed one, and its width."""
        for start, width, count in self._pieces():
            rounds = count // _UNROLLED_COPIES if count > 2 * _UNROLLED_COPIES else 0
            for turn in serial(rounds):
                for number in range(_UNROLLED_COPIES):
                    yield turn * _UNROLLED_COPIES * width, start + number * width, width
            for number in range(rounds * _UNROLLED_COPIES, count):
                yield 0, start + number * width, width

    def _place(self, offset: Offsets) -> Offsets:
        """How far from a run's first operand in the scratch another lies."""
        place: Offsets = offset + offset // self.dot.depth * self.dot.depth * (self._stretch - 1)
        return place

    def _store(self, at: Expr, value: Expr) -> None:
        write(self._scratch, Linear.of(at).consecutive(value.lanes), value)

    def _copy(self, start: Expr, n: Expr, y: Expr, x: Expr) -> None:
        for moving, fixed, width in self._loads():
            value = self._input.read((n, y, x, self._channel + moving + fixed), width)
            for index, part in enumerate(self.target.unpacked(value, self._dtype)):
                place = moving * self._stretch + self._place(fixed + index * part.lanes)
                self._store(start + place, part)

    def _fill(self, start: Expr) -> None:
        zero = const(self.convolution.input_zero_point, self._dtype)
        lanes = math.gcd(self._padded_run, self.dot.depth)
        lanes = lanes if lanes in self.target.load_widths(self._dtype, self._dtype) else 1
        for index in serial(self._padded_run // lanes):
            self._store(start + index * lanes * self._stretch, broadcast(zero, lanes))

    def _copy_what_exists(self, start: Expr, n: Expr, y: Expr, x: Expr) -> None:
        places = constant(self._place(np.argsort(self._order())).astype(np.int32))
        depth = self._run // self._span
        for column in serial(self._span):
            at_x, has_column = window_index(self.convolution, 1, x, column)
            with when(has_column):
                for d in serial(depth):
                    value = self._input.read((n, y, at_x, self._channel + d)).cast(self._dtype)
                    self._store(start + places[column * depth + d], value)

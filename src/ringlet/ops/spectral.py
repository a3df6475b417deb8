"""Fourier transforms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ringlet.graph import DType, Shape
from ringlet.kernel import Computed, Expr, View, const, constant, parallel, select, temporary
from ringlet.kernel.view import stored
from ringlet.ops.core import (
    FLOAT,
    INT32,
    MATRICES,
    Input,
    Operator,
    Output,
    Runtimes,
    operator,
    plain,
)

# The real parts and the imaginary parts of an array.
Complex: TypeAlias = tuple[View, View]

_LONGEST = 1 << 20


def _each(parts: Complex, rearrange: Callable[[View], View]) -> Complex:
    return rearrange(parts[0]), rearrange(parts[1])


def _transformed(signals: Complex) -> Complex:
    """The transform along the first axis, whose length is a power of two, by Stockham's method.

    Each pass doubles the length of the finished transforms, and runs along the other axes.
    """
    shape, size = signals[0].shape, signals[0].size
    done = 1
    while done < shape[0]:
        run = size // (2 * done)
        real, imaginary = (part.reshaped(done, 2, run) for part in signals)
        signals = temporary(DType.FLOAT32, (2, done, run)), temporary(DType.FLOAT32, (2, done, run))
        angles = -np.pi * np.arange(done) / done
        cosines, sines = (constant(wave(angles), DType.FLOAT32) for wave in (np.cos, np.sin))
        for k, i in parallel(done, run):
            evens, (x, y) = (real[k, 0, i], imaginary[k, 0, i]), (real[k, 1, i], imaginary[k, 1, i])
            if done > 1:
                x, y = x * cosines[k] - y * sines[k], x * sines[k] + y * cosines[k]
            for part, even, odd in zip(signals, evens, (x, y), strict=True):
                part[0, k, i], part[1, k, i] = even + odd, even - odd
        done *= 2
    return _each(signals, lambda part: part.reshaped(*shape))


def _bits(value: Expr) -> Expr:
    return value.bitcast(DType.UINT32).cast(DType.UINT64)


@operator("RFFT2D")
class RealFourier2D(Operator):
    """The Fourier transform of the last two axes, cropped or padded to powers of two."""

    input = Input(FLOAT, rank=MATRICES)
    fft_length = Input(INT32, static=True)
    output = Output(plain(DType.COMPLEX64))
    runtimes = Runtimes(litert="float32")

    def shapes(self) -> Sequence[Shape]:
        self.fft_length.expect_shape(2)
        height, width = lengths = self.fft_length.integers
        if not all(0 < length <= _LONGEST and length.bit_count() == 1 for length in lengths):
            found = f"is {list(lengths)}; expected powers of two up to {_LONGEST}"
            raise self.fft_length.fault("shape", found)
        return [(*self.input.shape[:-2], height, width // 2 + 1)]

    def emit(self) -> None:
        if not self.output.size:
            return
        height, width = self.fft_length.integers
        batch, kept = math.prod(self.input.shape[:-2]), self.output.shape[-1]
        input = self.input.reshaped(batch, *self.input.shape[-2:])

        def sample(x: Expr, y: Expr, n: Expr) -> Expr:
            return select((y < input.shape[1]) & (x < input.shape[2]), input[n, y, x], 0)

        shape = width, height, batch
        zeros = Computed(DType.FLOAT32, shape, lambda *_: const(0.0))
        spectra = _transformed((stored(Computed(DType.FLOAT32, shape, sample)), zeros))
        spectra = _each(
            spectra, lambda part: part.window((0, 0, 0), (kept, *shape[1:])).transposed((1, 0, 2))
        )
        real, imaginary = _transformed(_each(spectra, stored)) if height > 1 else spectra
        output = self.output.reshaped(batch, height, kept)
        for n, y, x in output.indices():
            output[n, y, x] = _bits(real[y, x, n]) | _bits(imaginary[y, x, n]) << 32

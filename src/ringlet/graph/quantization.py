"""The affine map between integer codes and real values."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ringlet.graph.dtype import DType


def round_half_away(values: ArrayLike) -> NDArray[Any]:
    """Rounds as C's `round` does; NumPy rounds ties to even."""
    values = np.asarray(values)
    # Adding a whole half would carry the number just below a half up to 1.
    nearly_half = np.nextafter(np.result_type(values, np.float16).type(0.5), 0)
    return np.asarray(np.trunc(values + np.copysign(nearly_half, values)))


def _exact_type(bits: int) -> type[np.floating[Any]]:
    """The narrowest float in which the codes and their differences are exact."""
    return np.float32 if bits <= 16 else np.float64


class Quantization:
    """real = scale * (code - zero point), for a whole tensor or for each index along `axis`."""

    __slots__ = ("axis", "scales", "zero_points")

    def __init__(self, scales: ArrayLike, zero_points: ArrayLike | None = None, axis: int = 0):
        self.scales = np.array(scales, np.float32).reshape(-1)
        if zero_points is None:
            zero_points = np.zeros(len(self.scales))
        self.zero_points = np.array(zero_points, np.int64).reshape(-1)
        self.axis = axis
        self.scales.flags.writeable = self.zero_points.flags.writeable = False

    @property
    def per_channel(self) -> bool:
        return len(self.scales) > 1

    @property
    def scale(self) -> float:
        """The scale of a tensor that has just one: a float32 value, widened."""
        return float(self.scales.item())

    @property
    def zero_point(self) -> int:
        return int(self.zero_points.item())

    def broadcast(self, rank: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Scales and zero points, shaped to broadcast against a tensor of that rank."""
        shape = [1] * rank
        if self.per_channel:
            # Old converters gave a bias the axis of its filter, and runtimes accept that.
            shape[self.axis if rank > 1 else 0] = -1
        return self.scales.reshape(shape), self.zero_points.reshape(shape)

    def quantize(self, values: ArrayLike, dtype: DType, rank: int | None = None) -> NDArray[Any]:
        """The nearest codes, computed as the QUANTIZE operator does.

        `rank` is the tensor's, where the values have an axis of samples in front.
        """
        values = np.asarray(values, np.float32)
        scales, zero_points = self.broadcast(values.ndim if rank is None else rank)
        with np.errstate(over="ignore"):
            codes = round_half_away(values / scales) + zero_points.astype(_exact_type(dtype.bits))
        lowest, highest = dtype.limits
        # float64 rounds int64's limit up, out of range.
        ceiling = highest if dtype.bits < 64 else np.nextafter(highest, 0)
        return np.asarray(np.clip(codes, lowest, ceiling), dtype.numpy)

    def dequantize(self, codes: ArrayLike, rank: int | None = None) -> NDArray[np.float32]:
        """The nearest float32 to each real value. `rank` is as for `quantize`."""
        codes = np.asarray(codes)
        scales, zero_points = self.broadcast(codes.ndim if rank is None else rank)
        values = codes.astype(_exact_type(8 * codes.itemsize))
        values -= zero_points.astype(values.dtype)
        with np.errstate(over="ignore"):
            values *= scales
            return values.astype(np.float32, copy=False)

    def _identity(self) -> tuple[bytes, bytes, int]:
        axis = self.axis if self.per_channel else 0
        return self.scales.tobytes(), self.zero_points.tobytes(), axis

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantization) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        if len(self.scales) == len(self.zero_points) == 1:
            return f"scale {self.scale:.9g}, zero point {self.zero_point}"
        return f"{len(self.scales)} scales along axis {self.axis}"

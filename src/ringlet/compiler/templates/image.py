"""A convolution's input as a template reads it: padded, with contiguous channels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from operator import mul

from ringlet.graph import Array, DType
from ringlet.kernel import Convolution, Expr, Index, View, fill_margins
from ringlet.kernel.buffers import Buffer, Lifetime
from ringlet.kernel.builder import read
from ringlet.kernel.linear import Linear
from ringlet.kernel.view import Storage, Strided, stored


@dataclass(frozen=True)
class Image:
    buffer: Buffer
    # Of the first window's first element, which may lie in the margin.
    origin: Linear
    strides: tuple[int, ...]
    # The stored value that stands for real zero.
    zero: int

    def address(self, position: Sequence[Index]) -> Linear:
        terms = [*self.origin.terms.items(), *zip(position, self.strides, strict=True)]
        return Linear.sum(terms, self.origin.offset)

    def distance(self, rows: Array | int, columns: Array | int) -> Array | int:
        return rows * self.strides[1] + columns * self.strides[2]

    def __getitem__(self, position: Sequence[Index]) -> Expr:
        return read(self.buffer, self.address(position))


def prepare_image(
    convolution: Convolution, stored_as: Sequence[DType], reads_beyond: bool = False
) -> Image:
    """Uses the input where it lies if that will do, else copies it as the first of `stored_as`."""
    input, margins = convolution.input, convolution.margins
    is_padded = any(map(any, margins))
    layout = input.strided()
    if not (
        layout
        and layout.storage.buffer.dtype in stored_as
        and layout.strides[3] == int(input.shape[3] > 1)
        and not (reads_beyond and layout.storage.buffer.lifetime is Lifetime.EXTERNAL)
        and (not is_padded or _has_margins(input, layout, convolution))
    ):
        layout = stored(input, margins, stored_as[0]).strided()
    assert layout
    storage, origin, strides = layout
    if is_padded:
        strides = storage.strides
        start = [own[0] - needed[0] for own, needed in zip(storage.margins, margins, strict=True)]
        shape = [size + sum(margin) for size, margin in zip(input.shape, margins, strict=True)]
        padded = storage.including_margins().window(start, shape)
        fill_margins(padded, margins, convolution.input_zero_point)
    first_window = origin.offset - sum(map(mul, convolution.padding, strides[1:]))
    zero = convolution.input_zero_point + storage.bias
    return Image(storage.buffer, origin.at(first_window), (*strides[:3], 1), zero)


def types_that_widen_to(dtype: DType, convolution: Convolution) -> list[DType]:
    """The forms of input that will do for a template that converts what it loads."""
    own = convolution.input.dtype
    return [own, DType.INT8, DType.UINT8, dtype] if dtype.bits > own.bits == 8 else [dtype]


def _has_margins(input: View, layout: Strided, convolution: Convolution) -> bool:
    storage: Storage = layout.storage
    if storage.shape != input.shape or not input.is_same_memory(storage):
        return False
    pairs = zip(storage.margins, convolution.margins, strict=True)
    return all(own[0] >= needed[0] and own[1] >= needed[1] for own, needed in pairs)

"""A constant's values as a file stores them."""

from __future__ import annotations

import numpy as np

from ringlet.errors import FormatError
from ringlet.formats.schema import Content
from ringlet.graph import Array, DType, Tensor
from ringlet.text import counted

_OPAQUE_BITS = {DType.BFLOAT16: 16, DType.FLOAT8_E4M3FN: 8, DType.FLOAT8_E5M2: 8}


def check_size(tensor: Tensor, stored_bytes: int) -> None:
    dtype = tensor.dtype
    bits = _OPAQUE_BITS.get(dtype) if dtype.is_opaque else dtype.bits
    if bits is None:
        return
    if min(tensor.shape, default=0) < 0:
        raise FormatError(f"a constant cannot have the shape {list(tensor.shape)}")
    if tensor.sparsity:
        if 8 * stored_bytes % bits:
            raise FormatError(f"{counted(stored_bytes, 'byte')} are no whole number of {dtype}s")
    elif stored_bytes != (needed := (tensor.size * bits + 7) // 8):
        raise FormatError(
            f"{tensor.describe()} takes {counted(needed, 'byte')}, "
            f"but its data has {stored_bytes:,}"
        )


def unpack(stored: Array, dtype: DType) -> Array:
    """Flat, read-only values: a view of `stored`, unless they are packed or misaligned."""
    values: Array
    if dtype.bits < 8:
        # The first value is in the lowest bits. Shifting it to the top and back extends its sign.
        to_top = np.arange(8 - dtype.bits, -1, -dtype.bits).astype(np.uint8)
        values = ((stored[:, None] << to_top).view(dtype.numpy) >> (8 - dtype.bits)).reshape(-1)
    else:
        values = stored.view(dtype.numpy)
        if not values.flags.aligned:
            values = values.copy()
    values.flags.writeable = False
    return values


def pack(values: Array, dtype: DType) -> Content:
    """A view of the values, unless they are scattered or must be packed."""
    if dtype.bits >= 8:
        return np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
    lowest, highest = dtype.limits
    if values.size and not lowest <= values.min() <= values.max() <= highest:
        raise FormatError(f"it has values outside {lowest} to {highest}; clip them to {dtype}")
    shifts = np.arange(0, 8, dtype.bits, dtype=np.uint8)
    codes = values.reshape(-1).view(np.uint8) & ((1 << dtype.bits) - 1)
    codes = np.pad(codes, (0, -len(codes) % len(shifts))).reshape(-1, len(shifts))
    return bytes(np.bitwise_or.reduce(codes << shifts, axis=1))

"""Rules that hold for every tensor, whichever operator uses it."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ringlet.diagnostics import Severity
from ringlet.errors import FormatError
from ringlet.formats.extras import COMPRESSED_DATA
from ringlet.graph import DType, Quantization, Tensor
from ringlet.graph.blockwise import block_fields, dequantized_blocks
from ringlet.graph.sparse import densified
from ringlet.ops.core import MAX_RANK, Fault
from ringlet.ops.core.fault import QUANTIZE_AGAIN

# Indices are int32, and layouts may add margins.
MAX_ELEMENTS = 1 << 30


def size_faults(tensor: Tensor) -> Iterator[Fault]:
    shape = list(tensor.shape)
    if tensor.rank > MAX_RANK:
        yield Fault("limit", f"has rank {tensor.rank}; the limit is {MAX_RANK}", tensor=tensor)
    elif min(shape, default=0) < 0:
        yield Fault("shape", f"has shape {shape}; expected no negative size", tensor=tensor)
    elif math.prod(max(size, 1) for size in shape) > MAX_ELEMENTS:
        found = f"has shape {shape}; the limit is {MAX_ELEMENTS:,} elements"
        yield Fault("limit", found, "use a smaller batch or input", tensor)


def is_stored_elsewhere(tensor: Tensor) -> bool:
    """Whether it is a constant whose values the reader could not take from the file."""
    is_marked = COMPRESSED_DATA in tensor.extras or tensor.extras.get("external_buffer")
    return tensor.data is None and bool(is_marked)


def tensor_faults(tensor: Tensor) -> Iterator[Fault]:
    """Also expands a sparse or blockwise constant, so that operators only ever see plain data."""
    if is_stored_elsewhere(tensor):
        how = "compressed" if COMPRESSED_DATA in tensor.extras else "in another file"
        found = f"is a constant whose values are stored {how}, which Ringlet cannot read"
        raise Fault("constant", found, "export the model with plain weights inside it", tensor)
    oversize = list(size_faults(tensor))
    yield from oversize
    if not oversize and not tensor.dtype.is_opaque:
        _densify(tensor)
    data = tensor.data
    is_dense = tensor.sparsity is None and not tensor.dtype.is_opaque
    if (
        data is not None
        and is_dense
        and (data.shape, data.dtype) != (tensor.shape, tensor.dtype.numpy)
    ):
        found = f"holds {data.dtype}{list(data.shape)}; expected {tensor.describe()}"
        yield Fault("constant", found, tensor=tensor)
    elif not oversize:
        _expand_blocks(tensor)
    if tensor.quant is not None and tensor.dtype.is_integer:
        yield from _quantization_faults(tensor, tensor.quant)


def _densify(tensor: Tensor) -> None:
    if tensor.sparsity is None:
        return
    # A constant of nothing but zeros stores no bytes.
    values = np.empty(0, tensor.dtype.numpy) if tensor.data is None else tensor.data
    try:
        tensor.data, tensor.sparsity = densified(values, tensor.shape, tensor.sparsity), None
    except FormatError as error:
        raise Fault("constant", f"is sparse, and {error}", "export it dense", tensor) from None


def _expand_blocks(tensor: Tensor) -> None:
    if (fields := block_fields(tensor)) is None:
        return
    try:
        tensor.data = dequantized_blocks(tensor, fields)
    except FormatError as error:
        found = f"is quantized in blocks, and {error}"
        raise Fault("constant", found, QUANTIZE_AGAIN, tensor) from None
    tensor.dtype, tensor.quant = DType.FLOAT32, None
    tensor.extras = {key: value for key, value in tensor.extras.items() if key != "quantization"}


def _quantization_faults(tensor: Tensor, quant: Quantization) -> Iterator[Fault]:
    def fault(code: str, found: str) -> Fault:
        return Fault(code, found, QUANTIZE_AGAIN, tensor)

    def channel(wrong: np.ndarray[tuple[int], np.dtype[np.bool_]]) -> tuple[int, str]:
        index = int(wrong.argmax())
        return index, f"channel {index} has" if quant.per_channel else "has"

    scales, zero_points = quant.scales, quant.zero_points
    if len(scales) != len(zero_points) or not len(scales):
        found = f"has {len(scales)} scales and {len(zero_points)} zero points; expected as many"
        raise fault("granularity", found)
    if quant.per_channel:
        axis = quant.axis
        if tensor.rank == 1 and axis != 0:
            found = f"has {quant}, but only one axis; LiteRT refuses this, and axis 0 is used"
            help = "set its quantized dimension to 0"
            yield Fault("quantized-axis", found, help, tensor, Severity.WARNING)
            axis = 0
        if not 0 <= axis < tensor.rank or tensor.shape[axis] != len(scales):
            found = f"has {quant} and shape {list(tensor.shape)}; expected one for each index"
            yield fault("granularity", found)
    # ONE stores a constant of 0 as a scale of 0. Nothing divides by a constant's scale.
    floor = 0 if tensor.is_constant else np.finfo(np.float32).tiny
    if (wrong := ~(np.isfinite(scales) & (scales >= floor))).any():
        index, has = channel(wrong)
        yield fault("scale", f"{has} scale {scales[index]:g}; expected a positive, normal number")
    low, high = tensor.dtype.limits
    if (wrong := (zero_points < low) | (zero_points > high)).any():
        index, has = channel(wrong)
        yield fault(
            "zero-point", f"{has} zero point {zero_points[index]}; expected {low} to {high}"
        )

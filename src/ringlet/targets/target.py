"""What the compiler must know of a processor. The base class is any processor with vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ringlet.graph import Array, DType
from ringlet.kernel import primitives as p
from ringlet.kernel.buffers import Lookup, load
from ringlet.kernel.expr import INDEX, Apply, Expr
from ringlet.kernel.functions import multiply_add, saturate
from ringlet.kernel.lanes import broadcast, concatenate, shuffle
from ringlet.kernel.linear import Linear
from ringlet.targets import half

INT16, INT32, INT64 = DType.INT16, DType.INT32, DType.INT64


@dataclass(frozen=True)
class Dot:
    """Adds to each lane of a sum the products of `depth` neighbouring activations and weights."""

    activation: DType
    weight: DType
    accumulator: DType
    depth: int
    # Takes the sum, the activations and the weights.
    step: Callable[[Expr, Expr, Expr], Expr]
    # Without a fused instruction, a step needs a spare register and a second operation.
    is_fused: bool = True


def widening_step(total: Expr, activations: Expr, weights: Expr) -> Expr:
    if total.dtype.is_float:
        return multiply_add(activations, weights, total)
    products = (activations.cast(INT32) * weights.cast(INT32)).cast(total.dtype)
    # Products that are sure to be 0 have become one number.
    products = broadcast(products, max(products.lanes, total.lanes))
    depth = products.lanes // total.lanes
    parts = [shuffle([products], range(first, products.lanes, depth)) for first in range(depth)]
    return total + sum(parts[1:], parts[0])


FLOAT_DOT = Dot(DType.FLOAT32, DType.FLOAT32, DType.FLOAT32, 1, widening_step)
PLAIN_DOT = Dot(INT16, INT16, INT32, 1, widening_step)
WIDE_DOT = Dot(INT16, INT16, INT64, 1, widening_step, is_fused=False)


@dataclass(frozen=True)
class Target:
    name: str
    # 0 for a processor without vectors.
    vector_bytes: int = 16
    registers: int = 16
    # As LLVM names them.
    triple: str = ""
    cpu: str = "generic"
    features: frozenset[str] = frozenset()
    # Whether producers pad and widen a convolution's input, which trades memory for time.
    prepares_inputs: bool = True

    def lanes(self, dtype: DType) -> int:
        return max(self.vector_bytes // dtype.numpy.itemsize, 1)

    def for_floats(self, channels: int) -> Target:
        """Itself, unless narrower vectors would waste less on so many channels."""
        return self

    def storage_type(self, dtype: DType) -> DType:
        """In which type a tensor waits between layers."""
        return dtype

    def integer_dots(self) -> Sequence[Dot]:
        """Those with int32 sums, the fastest first."""
        return (PLAIN_DOT,)

    def narrow(self, parts: Sequence[Expr], dtype: DType) -> tuple[Expr, Array]:
        """Saturates int32 vectors into one, and says which of their lanes each of its lanes is."""
        packed = concatenate([broadcast(saturate(part, dtype), part.lanes) for part in parts])
        return packed, np.arange(packed.lanes)

    @property
    def floor_multiply_add(self) -> Callable[[Expr, Expr, Expr], Expr] | None:
        """floor(a * b + c) of float vectors as int32, with no rounding, if the target has it."""
        return None

    def expand(self, value: Expr) -> Expr | None:
        """The instructions for an expression that printers have no form for."""
        if isinstance(value, Lookup):
            return self.lookup(value)
        if not isinstance(value, Apply):
            return None
        if value.primitive is p.MULTIPLY_ADD_HIGH:
            return self.multiply_add_high(*value.operands)
        if value.primitive is p.CAST and DType.FLOAT16 in (value.dtype, value.operands[0].dtype):
            return self._half_conversion(value.operands[0], value.dtype)
        return None

    def lookup(self, entry: Lookup) -> Expr:
        return load(entry.table, Linear.of(entry.operands[0].cast(INDEX)))

    def multiply_add_high(self, a: Expr, b: Expr, c: Expr) -> Expr:
        return ((a.cast(INT64) * b.cast(INT64) + c) >> 32).cast(INT32)

    @property
    def has_masks(self) -> bool:
        """Whether loading or storing part of a vector costs no more than all of it."""
        return False

    @property
    def converts_halves(self) -> bool:
        return False

    def _half_conversion(self, value: Expr, dtype: DType) -> Expr | None:
        if DType.FLOAT32 not in (value.dtype, dtype):
            return value.cast(DType.FLOAT32).cast(dtype)
        if self.converts_halves:
            return None
        return half.narrowed(value) if dtype is DType.FLOAT16 else half.widened(value)

"""A tensor as one operator sees it."""

from __future__ import annotations

from ringlet.graph import Array, DType, Quantization, Shape, Tensor
from ringlet.kernel import Expr, Position, View
from ringlet.kernel.linear import Linear
from ringlet.kernel.view import Storage
from ringlet.ops.core.fault import Fault
from ringlet.ops.core.lowering import lowering
from ringlet.ops.core.types import machine_type


class Operand(View):
    """Rules read its shape and parameters; code indexes it."""

    def __init__(self, role: str, tensor: Tensor, widens_halves: bool = False) -> None:
        self.role, self.tensor = role, tensor
        # Whether it is a float16 tensor that the operator sees as float32.
        self.is_widened = widens_halves and tensor.dtype is DType.FLOAT16
        self.dtype = DType.FLOAT32 if self.is_widened else machine_type(tensor.dtype)

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        return self.tensor.shape

    @property
    def quant(self) -> Quantization | None:
        """Converters leave parameters on float tensors, where they mean nothing."""
        return self.tensor.quant if self.tensor.dtype.is_integer else None

    @property
    def is_quantized(self) -> bool:
        return self.quant is not None

    @property
    def is_float(self) -> bool:
        return self.dtype is DType.FLOAT32

    @property
    def scale(self) -> float:
        """A float32 value, widened; 1 where there is none."""
        return self.quant.scale if self.quant else 1.0

    @property
    def zero_point(self) -> int:
        return self.quant.zero_point if self.quant else 0

    @property
    def is_constant(self) -> bool:
        return self.tensor.is_constant

    @property
    def data(self) -> Array:
        """The values of a constant, which a static operand always is."""
        assert self.tensor.data is not None
        return self.tensor.real_values() if self.is_widened else self.tensor.data

    @property
    def integers(self) -> tuple[int, ...]:
        return tuple(self.data.reshape(-1).tolist())

    def fault(self, code: str, found: str, help: str = "") -> Fault:
        """`found` follows the operand's role, as in "has rank 5; expected 4"."""
        return Fault(code, f"{self.role} {found}", help, self.tensor)

    def expect_shape(self, *shape: int) -> None:
        if self.shape != shape:
            raise self.fault("shape", f"has shape {list(self.shape)}; expected {list(shape)}")

    def axis(self, axis: int, rank: int | None = None) -> int:
        """An axis of this operand counted from 0, or a fault. `rank` overrides the operand's."""
        rank = self.rank if rank is None else rank
        if not -rank <= axis < rank:
            found = f"has rank {self.rank}, so axis {axis} is out of range"
            raise self.fault("axis", f"{found}; expected {-rank} to {rank - 1}")
        return axis % rank

    def load(self, position: Position) -> Expr:
        return lowering().view(self.tensor).load(position).cast(self.dtype)

    def store(self, position: Position, value: Expr) -> None:
        view = lowering().view(self.tensor)
        view.store(position, value.cast(view.dtype))

    def locate(self, position: Position) -> tuple[Storage, Linear] | None:
        return None if self.is_widened else lowering().view(self.tensor).locate(position)

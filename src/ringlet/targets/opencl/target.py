"""A device that is reached through OpenCL: its primitives, and the text of its vectors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ringlet.graph import DType
from ringlet.kernel import primitives as p
from ringlet.kernel.buffers import Load
from ringlet.kernel.expr import Apply, Expr
from ringlet.kernel.lanes import Instruction, broadcast, concatenate, shuffle
from ringlet.kernel.statements import Store
from ringlet.targets.c.target import CTarget
from ringlet.targets.opencl import memory, rounding, vectors
from ringlet.targets.target import INT32, PLAIN_DOT, Dot, widening_step

HALF, FLOAT, INT8 = DType.FLOAT16, DType.FLOAT32, DType.INT8

# The prelude's functions, by primitive and by the types of the first operand and the result.
_FUNCTIONS = {
    (p.CAST, HALF, FLOAT): "rl_widen",
    (p.CAST, FLOAT, HALF): "rl_narrow",
    (p.MULTIPLY_ADD, FLOAT, FLOAT): "rl_multiply_add",
    (p.MULTIPLY_ADD, HALF, HALF): "rl_half_multiply_add",
}


def _packed_step(total: Expr, activations: Expr, weights: Expr) -> Expr:
    words = activations.bitcast(INT32), weights.bitcast(INT32)
    products = [
        Instruction("rl_dot", INT32, 1, *[shuffle([each], [lane]) for each in words])
        for lane in range(total.lanes)
    ]
    return total + concatenate(products)


def _widened_step(total: Expr, activations: Expr, weights: Expr) -> Expr:
    return widening_step(total, activations.cast(FLOAT), weights.cast(FLOAT))


BYTE_DOT = Dot(INT8, INT8, INT32, 1, widening_step, is_fused=False)
PACKED_DOT = Dot(INT8, INT8, INT32, 4, _packed_step)
HALF_DOT = Dot(HALF, HALF, HALF, 1, widening_step)
WIDENED_HALF_DOT = Dot(HALF, HALF, FLOAT, 1, _widened_step)


@dataclass(frozen=True)
class OpenCLTarget(CTarget):
    prepares_inputs: bool = True
    has_dot_product: bool = False
    has_float16: bool = False
    stores_halves: bool = False
    # It takes so many work-items to keep the device busy.
    enough_tiles: int = 1
    # Whether float32 division and square root are spelled out, to be rounded correctly.
    emulates_division: bool = False

    def integer_dots(self) -> Sequence[Dot]:
        return PACKED_DOT if self.has_dot_product else BYTE_DOT, PLAIN_DOT

    def storage_type(self, dtype: DType) -> DType:
        return HALF if self.stores_halves and dtype is FLOAT else dtype

    def expand(self, value: Expr) -> Expr | None:
        if isinstance(value, Apply):
            if name := _FUNCTIONS.get((value.primitive, value.operands[0].dtype, value.dtype)):
                operands = [broadcast(each, value.lanes) for each in value.operands]
                return Instruction(f"{name}{value.lanes}", value.dtype, value.lanes, *operands)
            if self.emulates_division and value.dtype is FLOAT:
                if value.primitive is p.DIVIDE:
                    return rounding.quotient(*value.operands)
                if value.primitive is p.SQRT:
                    return rounding.square_root(*value.operands)
        return super().expand(value)

    def vector_type(self, dtype: DType, lanes: int) -> str:
        return vectors.type_name(dtype, lanes)

    def vector_load(self, value: Load, pointer: str) -> str:
        return memory.load(value, pointer)

    def vector_store(self, store: Store, pointer: str, name: str) -> str:
        return memory.store(store, pointer, name)

    def vector_operation(self, value: Expr, operands: list[str]) -> str:
        return vectors.operation(value, operands)

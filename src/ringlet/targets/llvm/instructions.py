"""The LLVM IR for one operation."""

from __future__ import annotations

import struct
from functools import cache

import numpy as np

from ringlet.graph import DType
from ringlet.kernel import primitives as p
from ringlet.kernel.expr import Apply, Const

_FLOAT_TYPES = {DType.FLOAT16: "half", DType.FLOAT32: "float", DType.FLOAT64: "double"}

# For floats, signed integers and unsigned ones.
_OPCODES = {
    p.ADD: ("fadd", "add", "add"),
    p.SUBTRACT: ("fsub", "sub", "sub"),
    p.MULTIPLY: ("fmul", "mul", "mul"),
    p.DIVIDE: ("fdiv", "sdiv", "udiv"),
    p.AND: ("", "and", "and"),
    p.OR: ("", "or", "or"),
    p.XOR: ("", "xor", "xor"),
    p.SHIFT_LEFT: ("", "shl", "shl"),
    p.SHIFT_RIGHT: ("", "ashr", "lshr"),
    p.LESS: ("fcmp olt", "icmp slt", "icmp ult"),
    p.LESS_EQUAL: ("fcmp ole", "icmp sle", "icmp ule"),
    p.EQUAL: ("fcmp oeq", "icmp eq", "icmp eq"),
    p.NOT_EQUAL: ("fcmp une", "icmp ne", "icmp ne"),
    p.NEGATE: ("fneg", "", ""),
}
_INTRINSICS = {
    p.MINIMUM: ("", "smin", "umin"),
    p.MAXIMUM: ("", "smax", "umax"),
    p.LEADING_ZEROS: ("", "ctlz", "ctlz"),
    p.ABSOLUTE: ("fabs", "", ""),
    p.SQRT: ("sqrt", "", ""),
    p.FLOOR: ("floor", "", ""),
    p.CEIL: ("ceil", "", ""),
    p.TRUNCATE: ("trunc", "", ""),
    p.ROUND_EVEN: ("roundeven", "", ""),
    p.MULTIPLY_ADD: ("fmuladd", "", ""),
}


@cache
def type_name(dtype: DType, lanes: int = 1) -> str:
    scalar = "i1" if dtype is DType.BOOL else _FLOAT_TYPES.get(dtype) or f"i{dtype.bits}"
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def _scalar_literal(value: float, dtype: DType) -> str:
    if dtype is DType.FLOAT16:
        return f"0xH{np.float16(value).view(np.uint16):04X}"
    return f"0x{struct.pack('>d', value).hex()}" if dtype.is_float else str(int(value))


def literal(value: Const, lanes: int) -> str:
    elements = [_scalar_literal(each, value.dtype) for each in value.value.reshape(-1).tolist()]
    scalar = type_name(value.dtype)
    if lanes == 1:
        return elements[0]
    if len(set(elements)) == 1:
        return f"splat ({scalar} {elements[0]})"
    return f"<{', '.join(f'{scalar} {element}' for element in elements)}>"


def instruction(value: Apply, operands: list[str]) -> str:
    """`operands` are typed, as in `i32 %x`."""
    primitive, source = value.primitive, value.operands[-1].dtype
    result = type_name(value.dtype, value.lanes)
    if primitive is p.SELECT:
        return f"select {', '.join(operands)}"
    if primitive is p.CAST and source is DType.BOOL and value.lanes.bit_count() > 1:
        # LLVM 22 can rewrite the sum of an extended mask for ever, if its lanes are so uneven.
        one = f"splat ({type_name(value.dtype)} {_scalar_literal(1, value.dtype)})"
        return f"select {operands[0]}, {result} {one}, {result} zeroinitializer"
    if primitive in (p.CAST, p.BITCAST):
        opcode = "bitcast" if primitive is p.BITCAST else _conversion(source, value.dtype)
        return f"{opcode} {operands[0]} to {result}"
    is_unsigned = primitive is p.DIVIDE and all(each.bounds[0] >= 0 for each in value.operands)
    kind = 0 if source.is_float else 1 if source.is_signed and not is_unsigned else 2
    if primitive in _OPCODES:
        type_length = len(type_name(source, value.lanes)) + 1
        rest = [operand[type_length:] for operand in operands[1:]]
        return f"{_OPCODES[primitive][kind]} {', '.join([operands[0], *rest])}"
    if primitive is p.LEADING_ZEROS:
        operands = [*operands, "i1 false"]
    # The parser declares an intrinsic by itself, and works out the overload.
    return f"call {result} @llvm.{_INTRINSICS[primitive][kind]}({', '.join(operands)})"


def _conversion(source: DType, target: DType) -> str:
    if source.is_float and target.is_float:
        return "fpext" if target.bits > source.bits else "fptrunc"
    if source.is_float:
        return "fptosi" if target.is_signed else "fptoui"
    if target.is_float:
        return "sitofp" if source.is_signed else "uitofp"
    if source is DType.BOOL or target.bits > source.bits:
        return "sext" if source.is_signed else "zext"
    return "trunc" if target.bits < source.bits else "bitcast"

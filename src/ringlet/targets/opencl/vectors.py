"""The OpenCL C for operations on vectors. As in C, a boolean is a byte that holds 0 or 1."""

from __future__ import annotations

from itertools import groupby

from ringlet.graph import DType
from ringlet.kernel import primitives as p
from ringlet.kernel.expr import Apply, Const, Expr
from ringlet.kernel.lanes import Shuffle
from ringlet.targets.c.operations import COMPARISONS, INFIX, LIBRARY, goes_unsigned, literal

MOST_LANES = 16
INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long"}

_OTHERS = {
    DType.BOOL: "uchar",
    DType.FLOAT16: "ushort",
    DType.FLOAT32: "float",
    DType.FLOAT64: "double",
}


def pieces(lanes: int) -> list[range]:
    """Cuts any number of lanes into vectors that OpenCL has, the longest first."""
    cut, start = [], 0
    while start < lanes:
        size = min(1 << (lanes - start).bit_length() - 1, MOST_LANES)
        cut.append(range(start, start := start + size))
    return cut


def type_name(dtype: DType, lanes: int = 1) -> str:
    scalar = _OTHERS.get(dtype) or f"{'' if dtype.is_signed else 'u'}{INTEGERS[dtype.bits]}"
    return f"{scalar}{lanes if lanes > 1 else ''}"


def operation(value: Expr, operands: list[str]) -> str:
    if isinstance(value, Const):
        elements = [literal(each, value.dtype) for each in value.value.tolist()]
        return _vector(value, elements[:1] if len(set(elements)) == 1 else elements)
    operands = [text if text.isalnum() else f"({text})" for text in operands]
    if isinstance(value, Shuffle):
        return _shuffle(value, operands)
    assert isinstance(value, Apply)
    if value.primitive is p.BITCAST:
        source = value.operands[0]
        # A narrow scalar has become an int on its way here.
        typed = f"({type_name(source.dtype, source.lanes)})" * (source.lanes == 1)
        return f"as_{type_name(value.dtype, value.lanes)}({typed}{operands[0]})"
    whole = [
        text if each.lanes > 1 else f"({type_name(each.dtype, value.lanes)})({text})"
        for each, text in zip(value.operands, operands, strict=True)
    ]
    return _lane_by_lane(value, whole)


def _vector(value: Expr, parts: list[str]) -> str:
    return f"({type_name(value.dtype, value.lanes)})({', '.join(parts)})"


def _shuffle(value: Shuffle, operands: list[str]) -> str:
    places = [(i, lane) for i, each in enumerate(value.operands) for lane in range(each.lanes)]
    picks = value.picks[:1] if len(set(value.picks)) == 1 else value.picks
    parts = []
    for source, run in groupby((places[pick] for pick in picks), lambda place: place[0]):
        digits = "".join(f"{lane:x}" for _, lane in run)
        if value.operands[source].lanes == 1:
            parts += [operands[source]] * len(digits)
        else:
            spans = pieces(len(digits))
            parts += [f"{operands[source]}.s{digits[span.start : span.stop]}" for span in spans]
    return _vector(value, parts)


def _lane_by_lane(value: Apply, operands: list[str]) -> str:
    primitive, dtype, lanes = value.primitive, value.dtype, value.lanes
    name, a, b = type_name(dtype, lanes), operands[0], operands[-1]
    # A vector's condition is the top bit of an integer as wide as the choices.
    signed = f"{INTEGERS[8 * dtype.numpy.itemsize]}{lanes}"
    match primitive:
        case p.SELECT:
            return f"-convert_{signed}({a}) ? {operands[1]} : {b}"
        case p.MINIMUM:
            return f"{b} < {a} ? {b} : {a}"
        case p.MAXIMUM:
            return f"{a} < {b} ? {b} : {a}"
        case p.CAST:
            return f"convert_{name}({a})"
        case p.NEGATE:
            return f"-{a}"
        case p.MULTIPLY_ADD:
            return f"{a} * {operands[1]} + {b}"
        case p.LEADING_ZEROS:
            return f"clz({a})"
    if primitive in COMPARISONS:
        return f"convert_{name}(-({a} {COMPARISONS[primitive]} {b}))"
    if primitive in LIBRARY:
        return f"{LIBRARY[primitive]}({a})"
    if dtype.is_integer and dtype.is_signed and goes_unsigned(value):
        return f"as_{name}(as_u{signed}({a}) {INFIX[primitive]} as_u{signed}({b}))"
    return f"{a} {INFIX[primitive]} {b}"

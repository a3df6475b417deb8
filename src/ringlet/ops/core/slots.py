"""Declarations of an operator's operands and options. On an instance they give the values."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, cast, overload

from ringlet.ops.core.fault import QUANTIZE_AGAIN, Fault
from ringlet.ops.core.operand import Operand
from ringlet.ops.core.types import Types
from ringlet.text import one_of, printable

if TYPE_CHECKING:
    from ringlet.ops.core.operator import Operator

T = TypeVar("T")

MAX_RANK = 8
NOT_SCALAR, MATRICES = range(1, MAX_RANK + 1), range(2, MAX_RANK + 1)


class Declaration(Generic[T]):
    name: str

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, operator: None, owner: type) -> Self: ...
    @overload
    def __get__(self, operator: Operator, owner: type) -> T: ...
    def __get__(self, operator: Operator | None, owner: type) -> Self | T:
        return self if operator is None else self.of(operator)

    def of(self, operator: Operator) -> T:
        raise NotImplementedError


@dataclass(frozen=True)
class Weights:
    """Quantized by the scheme's rule for weights, with a scale for each index along `axis`."""

    axis: int
    # Whether other runtimes take only one scale for the whole tensor here.
    has_one_scale: bool = False


@dataclass(frozen=True)
class Bias:
    """Its scale is the product of those of two other operands, named here."""

    input: str
    weights: str


@dataclass(frozen=True)
class Parameter:
    """A learned constant of the activations' type. ONE gives each channel a scale of its own."""


@dataclass(frozen=True)
class CellState:
    """An LSTM's memory: int16 in every scheme, with a power of two as its scale."""


Role = Weights | Bias | Parameter | CellState


class Slot(Declaration[T]):
    """A place in the list of inputs or outputs, in the order of declaration."""

    is_output = False
    is_optional = False
    # Takes all remaining operands.
    is_variadic = False

    def __init__(
        self,
        types: Types | Slot[Any],
        rank: int | range = range(MAX_RANK + 1),
        *,
        static: bool = False,
        role: Role | None = None,
        per_channel: bool = False,
        mixed: bool = False,
    ) -> None:
        """`types` may be another slot, whose type this one must have.

        The values of a `static` operand are known whenever rules and code need them. One without
        a `role` is data: quantized like an activation if its types allow that. The operands of
        a variadic slot have one type unless they are `mixed`.
        """
        self._like = [types] if isinstance(types, Slot) else []
        self.types: Types = types.types if isinstance(types, Slot) else types
        self.ranks = range(rank, rank + 1) if isinstance(rank, int) else rank
        self.is_static = static
        self.role = role
        self.allows_per_channel = per_channel or role is not None
        self.allows_mixed_types = mixed

    @property
    def like(self) -> str | None:
        """The name of the slot whose type this one has."""
        return self._like[0].name if self._like else None

    def of(self, operator: Operator) -> T:
        operands = operator.operands[self.name]
        return cast(T, operands if self.is_variadic else next(iter(operands), None))

    def faults(self, operand: Operand, operator: Operator) -> Iterator[Fault]:
        """Those of type and quantization, which show even where shapes are unknown."""
        dtype, quant = operand.tensor.dtype, operand.quant
        models = operator.operands[self.like or self.name]
        follows = self.like or not self.allows_mixed_types
        if follows and models and dtype is not (model := models[0]).tensor.dtype:
            found = f"has type {dtype}; expected {model.tensor.dtype}, the type of {model.role}"
            yield operand.fault("type", found, "insert a CAST, QUANTIZE or DEQUANTIZE operator")
        elif operand.is_widened:
            return
        elif dtype not in self.types:
            yield operand.fault("type", f"has type {dtype}; expected {self.types}")
        elif quant is None and dtype not in self.types.plain:
            found = f"is {dtype} with no scale and zero point; expected a quantized tensor"
            yield operand.fault("missing-quantization", found, QUANTIZE_AGAIN)
        elif quant and quant.per_channel and not self.allows_per_channel:
            yield operand.fault("granularity", f"has {quant}; expected one for the whole tensor")

    def rank_faults(self, operand: Operand) -> Iterator[Fault]:
        if operand.rank not in self.ranks:
            found = f"has rank {operand.rank} (shape {list(operand.shape)})"
            yield operand.fault("rank", f"{found}; expected rank {describe_choices(self.ranks)}")


class Input(Slot[Operand]):
    pass


class OptionalInput(Slot[Operand | None]):
    is_optional = True


class Inputs(Slot[list[Operand]]):
    is_variadic = True


class Output(Slot[Operand]):
    is_output = True


class Outputs(Slot[list[Operand]]):
    is_output = is_variadic = True


class Option(Declaration[T]):
    """A field of the options table, or of a custom operator's map, named like the attribute."""

    def __init__(self, default: T, valid: Container[T] | None = None, *, key: str = "") -> None:
        self.default, self.valid, self._key = default, valid, key

    @property
    def key(self) -> str:
        return self._key or self.name

    def of(self, operator: Operator) -> T:
        return cast(T, operator.options.get(self.key, self.default))

    def faults(self, operator: Operator) -> Iterator[Fault]:
        value = self.of(operator)
        kinds: Any = (int, float) if isinstance(self.default, float) else type(self.default)
        kinds = int if kinds is bool else kinds
        if self.default is not None and not isinstance(value, kinds):
            expected = f"a value of type {type(self.default).__name__}"
        elif self.valid is not None and value not in self.valid:
            expected = describe_choices(self.valid)
        else:
            return
        yield Fault("option", f"{self.key} is {printable(str(value))[:80]}; expected {expected}")


def describe_choices(choices: Any) -> str:
    if isinstance(choices, range) and len(choices) > 2:
        return f"{choices.start} to {choices[-1]}"
    return one_of(choices)

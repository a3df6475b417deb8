"""The base of all operators, and the table of those that exist."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, ClassVar, TypeVar

from ringlet.errors import FormatError
from ringlet.formats import decode_custom_options
from ringlet.graph import Array, DType, Node, Shape, Tensor
from ringlet.ops.core.fault import Fault
from ringlet.ops.core.hints import QuantizationHints
from ringlet.ops.core.operand import Operand
from ringlet.ops.core.rules import AxisRoles, Fixed, Runtimes, Scales
from ringlet.ops.core.slots import Bias, Option, Slot
from ringlet.ops.core.unsupported import unsupported
from ringlet.text import counted


class Operator(QuantizationHints):
    """One node, read through its operator's declarations.

    Each stage runs only if those before it found no error: the slots and options, then `check`,
    then `shapes`, then `emit`. So code is written for valid operands only.
    """

    name: ClassVar[str]
    is_custom: ClassVar[bool] = False
    slots: ClassVar[list[Slot[Any]]]
    declared_options: ClassVar[list[Option[Any]]]
    forms: ClassVar[list[type[Operator]]]

    scales: ClassVar[Scales | Fixed] = Scales.FREE
    runtimes: ClassVar[Runtimes] = Runtimes()
    # Whether it has no state and no effect, so that it may be folded, moved or dropped.
    is_pure: ClassVar[bool] = True
    # Whether the result depends on the inputs' values, and not only on their shapes.
    reads_values: ClassVar[bool] = True
    # Whether it only ever stores final values in its one output, and never reads them.
    # Elementwise operators that follow are then computed on the way to memory.
    takes_epilogue: ClassVar[bool] = False
    # Whether `input` and `output` are NHWC images, or NCHW in a graph that is marked so.
    takes_images: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        """A subclass that declares a name again keeps its position; new names come last."""
        members = {k: v for base in reversed(cls.__mro__) for k, v in vars(base).items()}
        cls.slots = [member for member in members.values() if isinstance(member, Slot)]
        cls.declared_options = [member for member in members.values() if isinstance(member, Option)]
        cls.forms = []

    def __init__(self, node: Node) -> None:
        self.node = node
        self.operands: dict[str, list[Operand]] = {}
        for is_output, tensors in ((False, node.inputs), (True, node.outputs)):
            for position, slot in enumerate(self.slots_of(is_output)):
                taken = tensors[position : None if slot.is_variadic else position + 1]
                widens = slot.types.widens_halves
                self.operands[slot.name] = [
                    Operand(f"{slot.name}[{i}]" if slot.is_variadic else slot.name, tensor, widens)
                    for i, tensor in enumerate(taken)
                    if tensor is not None
                ]

    @staticmethod
    def describes(node: Node) -> bool:
        """For a class under `form_of`: whether the node, which may be invalid, has this form."""
        raise NotImplementedError

    def check(self) -> Iterable[Fault]:
        """Rules beyond the declarations; faults may be yielded or raised. Outputs have no shape."""
        return ()

    def shapes(self) -> Sequence[Shape]:
        """The shape of each output. Raises a Fault where the inputs allow none."""
        raise NotImplementedError

    def emit(self) -> None:
        """Writes the arithmetic, in the kernel language."""
        raise NotImplementedError

    def axis_roles(self) -> AxisRoles | None:
        """What lets transposes move past it; None if it needs its axes in their order."""
        return None

    def overwritable_input(self) -> Operand | None:
        """One whose memory the only output may share, which saves copying most of it."""
        return None

    def target_faults(self, target: str) -> Iterable[Fault]:
        """Forms that "tflite" or "tflite-micro" refuses or gets wrong, whatever `runtimes` says."""
        return ()

    def is_computed_by(self, target: str, operand: Operand) -> bool:
        """Whether that runtime takes the type of this data operand."""
        return self.runtimes.accepts(target, operand.tensor.dtype)

    def bias_scales(self, name: str, role: Bias) -> Array | None:
        """What one unit of an integer bias stands for, if the other operands say."""
        operands = self.operands[role.input] + self.operands[role.weights]
        quants = [operand.quant for operand in operands if operand.quant]
        return quants[0].scales.astype(float) * quants[1].scales if len(quants) == 2 else None

    def output_types(self) -> Sequence[DType]:
        """For the builder, which calls it before there are outputs: also says how many."""
        return [
            self.operands[slot.like][0].tensor.dtype
            if slot.like and self.operands[slot.like]
            else (slot.types.plain or slot.types.quantized)[0]
            for slot in self.slots_of(is_output=True)
        ]

    @classmethod
    def slots_of(cls, is_output: bool) -> list[Slot[Any]]:
        return [slot for slot in cls.slots if slot.is_output == is_output]

    def bound(self) -> Iterator[tuple[Slot[Any], Operand]]:
        """Each operand that is present, with its slot."""
        return ((slot, operand) for slot in self.slots for operand in self.operands[slot.name])

    def static_inputs(self) -> list[Tensor]:
        """Those whose values must be known before `check`, `shapes` and `emit`."""
        return [operand.tensor for slot, operand in self.bound() if slot.is_static]

    @cached_property
    def options(self) -> Mapping[str, Any]:
        if self.is_custom and self.node.custom_options:
            try:
                return decode_custom_options(self.node.custom_options)
            except FormatError as error:
                raise Fault("option", str(error)) from error
        return self.node.options

    def declaration_faults(self) -> Iterator[Fault]:
        """Those of operand counts, types and options."""
        for is_output, tensors in ((False, self.node.inputs), (True, self.node.outputs)):
            slots, noun = self.slots_of(is_output), "output" if is_output else "input"
            extra = tensors[len(slots) :]
            if any(extra) and not any(slot.is_variadic for slot in slots):
                found = f"has {counted(len(tensors), noun)}; expected at most {len(slots)}"
                raise Fault("operand-count", found)
            for slot in slots:
                if not (self.operands[slot.name] or slot.is_optional):
                    raise Fault("operand-count", f"lacks the {noun} '{slot.name}'")
        for slot, operand in self.bound():
            yield from slot.faults(operand, self)
        for option in self.declared_options:
            yield from option.faults(self)

    def rank_faults(self) -> Iterator[Fault]:
        for slot, operand in self.bound():
            if not slot.is_output:
                yield from slot.rank_faults(operand)


_declared: dict[tuple[str, bool], type[Operator]] = {}
_Class = TypeVar("_Class", bound=type[Operator])


def operator(name: str, *, custom: bool = False) -> Callable[[_Class], _Class]:
    """Declares the class as the builtin, or the custom operator, of that name."""

    def register(cls: _Class) -> _Class:
        cls.name, cls.is_custom = name, custom
        _declared[name, custom] = cls
        return cls

    return register


def form_of(usual: type[Operator]) -> Callable[[_Class], _Class]:
    """Declares a class for the nodes that it `describes`, whose operands are not the usual ones."""

    def register(cls: _Class) -> _Class:
        cls.name, cls.is_custom = usual.name, usual.is_custom
        usual.forms.append(cls)
        return cls

    return register


def declared_by_users() -> dict[tuple[str, bool], type[Operator]]:
    return {k: cls for k, cls in _declared.items() if not cls.__module__.startswith("ringlet.")}


@cache
def operators() -> Mapping[tuple[str, bool], type[Operator]]:
    """Every operator, by name and by whether it is a custom one."""
    package = importlib.import_module("ringlet.ops")
    by_users = declared_by_users()
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
    _declared.update(by_users)
    return _declared


def bind(node: Node) -> Operator:
    """Raises a Fault if there is no such operator."""
    cls = operators().get((node.operator, node.is_custom))
    if cls is None:
        raise unsupported(node)
    return next((form for form in cls.forms if form.describes(node)), cls)(node)

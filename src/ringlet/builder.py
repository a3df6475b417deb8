"""Building models in Python."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ringlet.errors import OptionError
from ringlet.formats import encode_custom_options, operator_names
from ringlet.formats.operators import option_fields
from ringlet.graph import DType, Graph, Model, Node, Quantization, Shape, Tensor, reachable
from ringlet.ops.core import Fault, Operator, bind, operators
from ringlet.ops.core.folding import fold
from ringlet.text import one_of, quoted, suggestion

# Numbers and lists become int32, float32 or bool constants; arrays keep their type.
Argument = Tensor | ArrayLike | None


class Builder:
    """Builds a graph one operator at a time, working out types and shapes as it goes."""

    def __init__(self, name: str = "main") -> None:
        self._graph = Graph(name=name)
        self._names = 0
        # Stand-ins that hold the values of tensors which follow from constants and shapes.
        self._known: dict[Tensor, Tensor] = {}

    def input(
        self,
        shape: Sequence[int],
        dtype: DType | str = DType.FLOAT32,
        quant: Quantization | None = None,
        name: str = "",
    ) -> Tensor:
        """A dimension of -1 is open, and 1 until an input says otherwise."""
        fixed = tuple(1 if size == -1 else int(size) for size in shape)
        tensor = Tensor(name or self._name("input"), DType(dtype), fixed, quant)
        tensor.shape_signature = tuple(shape) if -1 in shape else None
        self._graph.inputs.append(tensor)
        return tensor

    def constant(
        self,
        values: ArrayLike,
        dtype: DType | str | None = None,
        quant: Quantization | None = None,
        name: str = "",
    ) -> Tensor:
        """With `quant`, the values are codes."""
        data = np.array(values)
        if dtype is None and not isinstance(values, np.ndarray | np.generic):
            dtype = {"f": DType.FLOAT32, "i": DType.INT32}.get(data.dtype.kind)
            dtype = dtype if data.size else DType.INT32
        dtype = DType(dtype or DType.of(data))
        data = data.astype(dtype.numpy)
        return Tensor(name or self._name("constant"), dtype, data.shape, quant, data)

    def variable(
        self,
        shape: Sequence[int],
        dtype: DType | str = DType.FLOAT32,
        quant: Quantization | None = None,
        name: str = "",
    ) -> Tensor:
        """The state of a recurrent operator. It starts as real zeros."""
        name = name or self._name("state")
        return Tensor(name, DType(dtype), tuple(shape), quant, is_variable=True)

    def add(
        self,
        operator: str,
        *inputs: Argument,
        dtype: DType | str | None = None,
        quant: Quantization | None = None,
        shape: Sequence[int] | None = None,
        name: str = "",
        **options: Any,
    ) -> Any:
        """Appends an operator, and returns its output, or a list unless there is exactly one.

        Options have the schema's names. An output of the input's type takes the input's `quant`
        unless given one. Give `shape` where it depends on run-time values, or to skip the checks.
        """
        tensors = [
            value if value is None or isinstance(value, Tensor) else self.constant(value)
            for value in inputs
        ]
        _check_names(operator, options)
        node = Node(operator, tensors, [], is_custom=(operator, True) in operators())
        try:
            self._set_options(node, type(bind(node)), options)
            self._add_outputs(node, dtype, quant, name or self._name(operator.lower()))
            shapes = self._shapes(node) if shape is None else [tuple(shape)] * len(node.outputs)
        except Fault as fault:
            raise OptionError(f"cannot add {quoted(operator)}: {fault}") from None
        for tensor, tensor_shape in zip(node.outputs, shapes, strict=True):
            tensor.shape = tuple(tensor_shape)
        self._graph.nodes.append(node)
        return node.outputs[0] if len(node.outputs) == 1 else list(node.outputs)

    def graph(self, *outputs: Tensor) -> Graph:
        """The graph so far, for an option such as `body_subgraph`."""
        return Graph(
            list(self._graph.inputs), list(outputs), list(self._graph.nodes), self._graph.name
        )

    def model(self, *outputs: Tensor) -> Model:
        return Model(reachable([self.graph(*outputs)])).copy()

    def _name(self, stem: str) -> str:
        self._names += 1
        return f"{stem}_{self._names}"

    @staticmethod
    def _set_options(node: Node, cls: type[Operator], given: dict[str, Any]) -> None:
        defaults = {option.key: option.default for option in cls.declared_options}
        options = {key: value for key, value in (defaults | given).items() if value is not None}
        if node.is_custom:
            custom_options = options.pop("custom_options", None)
            node.custom_options = custom_options or encode_custom_options(options)
            return
        for key, value in options.items():
            value = tuple(value) if isinstance(value, list) else value
            value = value.item() if isinstance(value, np.generic) else value
            # The file stores float32, and results must not change on saving.
            value = float(np.float32(value)) if isinstance(value, float) else value
            node.options[key] = DType(str(value)) if isinstance(defaults.get(key), DType) else value

    @staticmethod
    def _add_outputs(
        node: Node, dtype: DType | str | None, quant: Quantization | None, name: str
    ) -> None:
        operator = bind(node)
        slots = operator.slots_of(is_output=True)
        for position, usual_type in enumerate(operator.output_types()):
            slot = slots[min(position, len(slots) - 1)]
            is_first = slot is slots[0]
            tensor = Tensor(f"{name}:{position}" if position else name, usual_type, ())
            tensor.dtype = DType(dtype) if dtype and is_first else usual_type
            models = operator.operands[slot.like] if slot.like else []
            inherited = models[0].quant if models and tensor.dtype is usual_type else None
            tensor.quant = quant if quant and is_first else inherited
            node.outputs.append(tensor)

    def _shapes(self, node: Node) -> Sequence[Shape]:
        inputs = [tensor and self._known.get(tensor, tensor) for tensor in node.inputs]
        twin = replace(node, inputs=inputs, outputs=[replace(tensor) for tensor in node.outputs])
        operator = bind(twin)
        if not all(tensor.is_constant for tensor in operator.static_inputs()):
            raise Fault("shape", "its shape depends on run-time values; give `shape`")
        for faults in (operator.declaration_faults, operator.rank_faults, operator.check):
            for fault in faults():
                if fault.severity == "error":
                    raise fault
        shapes = operator.shapes()
        for tensor, shape in zip(twin.outputs, shapes, strict=True):
            tensor.shape = tuple(shape)
        if all(tensor.size <= 64 for tensor in twin.outputs) and fold(operator):
            self._known.update(zip(node.outputs, twin.outputs, strict=True))
        return shapes


def _check_names(operator: str, options: Iterable[str]) -> None:
    """A custom operator's options have no schema to be checked against."""
    if (operator, True) in operators():
        return
    if (operator, False) not in operators() and operator not in operator_names():
        remedy = suggestion(operator.upper(), sorted(operator_names()))
        remedy = remedy or "declare it first, if it is a custom one"
        raise OptionError(f"there is no operator {quoted(operator)}; {remedy}")
    known = option_fields(operator) if options else {}
    for name in (each for each in options if each not in known):
        remedy = suggestion(name, known) or (f"use {one_of(known)}" if known else "it takes none")
        raise OptionError(f"{operator} has no option {quoted(name)}; {remedy}")

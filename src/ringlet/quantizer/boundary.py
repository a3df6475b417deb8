"""The types of the inputs and outputs that callers will see."""

from __future__ import annotations

from collections.abc import Sequence

from ringlet.errors import OptionError
from ringlet.graph import DType, Model, Port, Tensor
from ringlet.ops.core import Use
from ringlet.quantizer.options import Options
from ringlet.quantizer.source import entries
from ringlet.text import counted, one_of, quoted

_BOUNDARY_TYPES = (DType.FLOAT32, DType.INT8, DType.UINT8, DType.INT16)


def boundary_types(model: Model, options: Options) -> dict[Tensor | Use, DType]:
    """Inputs go by tensor and outputs by use. Lists in the options run over all signatures."""
    called, default = entries(model), options.default.scheme.activations
    inputs: list[Tensor | Use] = [tensor for each in called for tensor in each.graph.inputs]
    outputs: list[Tensor | Use] = [(e.graph, i) for e in called for i in range(len(e.outputs))]
    input_ports = [port for each in called for port in each.inputs]
    output_ports = [port for each in called for port in each.outputs]
    types = _port_types("input", options.input_type, input_ports, default)
    types += _port_types("output", options.output_type, output_ports, default)
    return dict(zip(inputs + outputs, types, strict=True))


def _port_types(
    side: str, given: str | Sequence[str] | None, ports: list[Port], default: DType
) -> list[DType]:
    names = given if isinstance(given, list | tuple) else str(given or default).split(",")
    names = [str(name).strip() for name in names]
    if len(names) == 1 and (len(ports) != 1 or names[0] in _BOUNDARY_TYPES):
        if names[0] not in _BOUNDARY_TYPES:
            raise OptionError(f"{side}_type is {given!r}; choose {one_of(_BOUNDARY_TYPES)}")
        names = [names[0] if port.dtype is DType.FLOAT32 else port.dtype for port in ports]
    if len(names) != len(ports):
        found = f"{side}_type lists {counted(len(names), 'type')}"
        raise OptionError(f"{found}, but the model has {counted(len(ports), side)}; give one each")
    for name, port in zip(names, ports, strict=True):
        choices = _BOUNDARY_TYPES if port.dtype is DType.FLOAT32 else (port.dtype,)
        if name not in choices:
            found = f"{side}_type is {name!r} for the {port.dtype} {side} {quoted(port.name)}"
            raise OptionError(f"{found}; choose {one_of(choices)}")
    return list(map(DType, names))

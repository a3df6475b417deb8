"""What a model holds, as plain data. An invalid model has a summary too."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

from ringlet.display import Report
from ringlet.files import StrPath
from ringlet.formats import identify
from ringlet.graph import Array, Graph, Model, Node, Tensor
from ringlet.storage import load, model_bytes


@dataclass(frozen=True)
class TensorSummary:
    name: str
    dtype: str
    # With -1 where a dimension is open.
    shape: list[int]
    is_constant: bool
    # Empty unless the tensor is quantized.
    scales: list[float]
    zero_points: list[int]
    quantized_axis: int | None


@dataclass(frozen=True)
class LayerSummary:
    operator: str
    inputs: list[TensorSummary | None]
    outputs: list[TensorSummary]
    options: dict[str, Any]
    constant_bytes: int


@dataclass(frozen=True)
class GraphSummary:
    name: str
    inputs: list[TensorSummary]
    outputs: list[TensorSummary]
    layers: list[LayerSummary]


@dataclass(frozen=True)
class SignatureSummary:
    key: str
    subgraph: int
    # From the signature's name to the tensor's.
    inputs: dict[str, str]
    outputs: dict[str, str]


@dataclass(frozen=True, repr=False)
class Summary(Report):
    # None unless the model came from a file.
    format: str | None
    file_bytes: int | None
    description: str
    # The commonest first.
    operators: dict[str, int]
    # By type. Data that tensors share counts once.
    constant_values: dict[str, int]
    constant_bytes: int
    subgraphs: list[GraphSummary]
    signatures: list[SignatureSummary]
    metadata: list[str]
    appendix_bytes: int


def summarize(model: Model | StrPath | bytes) -> Summary:
    """A model's inputs, outputs, layers and size."""
    format = file_bytes = None
    if isinstance(model, bytes | bytearray | memoryview):
        model = load(model)
    elif not isinstance(model, Model):
        path, model = model, load(model)
        content = model_bytes(path)
        format, file_bytes = identify(content).value, len(content)
    numbers = {graph: number for number, graph in enumerate(model.graphs)}
    constants = _distinct([tensor for graph in model.graphs for tensor in graph.used_tensors()])
    values: Counter[str] = Counter()
    for tensor, data in constants:
        values[tensor.dtype.value] += data.size
    operators = Counter(node.operator for graph in model.graphs for node in graph.nodes)
    signatures = [
        SignatureSummary(each.key, numbers[each.graph], _names(each.inputs), _names(each.outputs))
        for each in model.signatures
    ]
    return Summary(
        format,
        file_bytes,
        model.description,
        dict(operators.most_common()),
        dict(values.most_common()),
        _stored_bytes(constants),
        [_graph(graph, numbers) for graph in model.graphs],
        signatures,
        [name for name, _ in model.metadata],
        len(model.appendix),
    )


def _names(tensors: dict[str, Tensor]) -> dict[str, str]:
    return {name: tensor.name for name, tensor in tensors.items()}


def _distinct(tensors: list[Tensor]) -> list[tuple[Tensor, Array]]:
    pairs = [(each, each.data) for each in tensors if each.data is not None]
    return list({(data.ctypes.data, data.nbytes): (each, data) for each, data in pairs}.values())


def _stored_bytes(constants: list[tuple[Tensor, Array]]) -> int:
    return sum(-(-data.size * tensor.dtype.bits // 8) for tensor, data in constants)


def _graph(graph: Graph, numbers: dict[Graph, int]) -> GraphSummary:
    return GraphSummary(
        graph.name,
        list(map(_tensor, graph.inputs)),
        list(map(_tensor, graph.outputs)),
        [_layer(node, numbers) for node in graph.nodes],
    )


def _layer(node: Node, numbers: dict[Graph, int]) -> LayerSummary:
    def plain(value: Any) -> Any:
        if isinstance(value, tuple):
            return list(map(plain, value))
        if isinstance(value, Graph):
            return numbers.get(value)
        return value.hex() if isinstance(value, bytes) else value

    return LayerSummary(
        node.operator,
        [_tensor(tensor) if tensor else None for tensor in node.inputs],
        list(map(_tensor, node.outputs)),
        {key: plain(value) for key, value in node.options.items()},
        _stored_bytes(_distinct(node.present_inputs)),
    )


def _tensor(tensor: Tensor) -> TensorSummary:
    quant = tensor.quant if tensor.dtype.is_integer else None
    return TensorSummary(
        tensor.name,
        tensor.dtype.value,
        list(tensor.shape_signature or tensor.shape),
        tensor.is_constant,
        quant.scales.tolist() if quant else [],
        quant.zero_points.tolist() if quant else [],
        quant.axis if quant and quant.per_channel else None,
    )

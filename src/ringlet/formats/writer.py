"""A model to bytes. Equal models give equal bytes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ringlet.errors import FormatError
from ringlet.formats import appendix, extras, operators, schema, tflite_limits, versions
from ringlet.formats.buffers import Buffers
from ringlet.formats.encoder import PLACE
from ringlet.formats.schema import UNKNOWN, Content, Field, Format, Record, Variant
from ringlet.graph import (
    Array,
    Graph,
    Model,
    Node,
    Signature,
    SparseDimension,
    Sparsity,
    Tensor,
    reachable,
)
from ringlet.text import one_of, quoted

_SCHEMA_VERSIONS = {Format.TFLITE: 3, Format.CIRCLE: 0}
_INDEX_VECTORS = {"uint8": "Uint8Vector", "uint16": "Uint16Vector"}


def write(model: Model, format: Format) -> bytes:
    return b"".join(parts(model, format))


def parts(model: Model, format: Format) -> list[Content]:
    """The file in pieces, most of them views of the model's constants."""
    if tables := model.extras.get(extras.PARTLY_READ):
        raise FormatError(
            f"the model has fields from a newer schema (in {', '.join(tables)}) that saving would "
            "lose; keep the original file, or update Ringlet"
        )
    if not model.graphs:
        raise FormatError("the model has no subgraph; add one before saving")
    writer = _Writer(model, format)
    proper = writer.buffers.file(writer.model(), format)
    return [*proper, appendix.relocated(model.appendix, sum(map(len, proper)))]


@contextmanager
def _at(place: str) -> Iterator[Record]:
    """Names the place in errors raised now and, through the record, while encoding."""
    try:
        yield {PLACE: place}
    except FormatError as error:
        raise FormatError(f"{place}: {error}") from None


class _Writer:
    def __init__(self, model: Model, format: Format) -> None:
        self.buffers = Buffers()
        self._model = model
        self._format = format
        self._graphs = {graph: number for number, graph in enumerate(reachable(model.graphs))}
        self._tensors = {graph: _number_tensors(graph) for graph in self._graphs}
        self._codes: dict[tuple[tuple[str, Any], ...], int] = {}

    def model(self) -> Record:
        model = self._model
        subgraphs = [self._graph(graph, f"subgraph {n}") for graph, n in self._graphs.items()]
        metadata = [
            {"name": name, "buffer": self.buffers.add_metadata(content)}
            for name, content in model.metadata
        ]
        old_metadata = [
            self.buffers.add_metadata(each) for each in model.extras.get("metadata_buffer", ())
        ]
        return {
            **model.extras,
            "version": _SCHEMA_VERSIONS[self._format],
            "operator_codes": [dict(code) for code in self._codes],
            "subgraphs": subgraphs,
            "description": model.description,
            "metadata": metadata or None,
            "metadata_buffer": old_metadata or None,
            "signature_defs": [self._signature(each) for each in model.signatures] or None,
        }

    def _graph(self, graph: Graph, place: str) -> Record:
        numbering = self._tensors[graph]
        # Operators come first: they give the best reason why a format will not do.
        nodes = [
            self._node(node, numbering, f"{place}, operator {n} {quoted(node.operator)}")
            for n, node in enumerate(graph.nodes)
        ]
        tensors = [
            self._tensor(tensor, numbering, f"{place}, tensor {n} {quoted(tensor.name)}")
            for tensor, n in numbering.items()
        ]
        return {
            **graph.extras,
            PLACE: place,
            "name": graph.name or None,
            "tensors": tensors,
            "operators": nodes,
            "inputs": [numbering[tensor] for tensor in graph.inputs],
            "outputs": [numbering[tensor] for tensor in graph.outputs],
        }

    def _tensor(self, tensor: Tensor, numbering: dict[Tensor, int], place: str) -> Record:
        with _at(place) as record:
            record |= tensor.extras
            if compressed := record.pop(extras.COMPRESSED_DATA, None):
                record["buffer"] = self.buffers.add(compressed)
            elif tensor.data is not None:
                record["buffer"] = self.buffers.add_constant(tensor, np.asarray(tensor.data))
        return record | {
            "name": tensor.name,
            "type": tensor.dtype.name,
            "shape": tensor.shape,
            "shape_signature": tensor.shape_signature,
            "is_variable": tensor.is_variable,
            "quantization": _quantization(tensor, numbering) or None,
            "sparsity": tensor.sparsity and _sparsity(tensor.sparsity),
        }

    def _node(self, node: Node, numbering: dict[Tensor, int], place: str) -> Record:
        with _at(place) as record:
            code = operators.write_code(node.operator, node.is_custom, self._format)
            if self._format is Format.TFLITE:
                tflite_limits.check(node)
            record |= node.extras
            record.pop(extras.VERSION_AS_READ, None)
            self._put_options(node, record)
        code["version"] = versions.version_to_write(node)
        return record | {
            "opcode_index": self._codes.setdefault(tuple(code.items()), len(self._codes)),
            "inputs": [-1 if tensor is None else numbering[tensor] for tensor in node.inputs],
            "outputs": [numbering[tensor] for tensor in node.outputs],
            "intermediates": [numbering[tensor] for tensor in node.intermediates] or None,
            "custom_options": node.custom_options or None,
        }

    def _put_options(self, node: Node, record: Record) -> None:
        had_none = record.pop(extras.NO_OPTIONS, False)
        unknown = record.pop(extras.UNKNOWN_OPTIONS, None)
        fields = {} if node.is_custom else operators.option_fields(node.operator)
        if strangers := node.options.keys() - fields.keys():
            remedy = f"use {one_of(fields)}" if fields else "the operator takes none"
            if node.is_custom:
                remedy = "a custom operator keeps its own in `custom_options`"
            raise FormatError(f"there is no option {quoted(min(strangers))}; {remedy}")
        table = not node.is_custom and schema.options_tables(self._format).get(node.operator)
        if not table or (had_none and not node.options):
            return
        stored = {name: self._option(fields[name], value) for name, value in node.options.items()}
        for name, field in fields.items():
            if field.type == "graph" and field.form == "scalar" and name not in stored:
                raise FormatError(f"the option {name} is missing; set it to a Graph")
        if unknown:
            stored[UNKNOWN] = unknown
        record[operators.options_union(table, self._format)] = Variant(table, stored)

    def _option(self, field: Field, value: Any) -> Any:
        if field.type == "TensorType" and isinstance(value, str):
            return value.upper()
        if field.type != "graph":
            return value
        graphs = value if field.form == "tuple" else (value,)
        if not isinstance(graphs, tuple) or not all(isinstance(each, Graph) for each in graphs):
            kind = "a tuple of Graphs" if field.form == "tuple" else "a Graph"
            raise FormatError(f"the option {field.name} is {value!r}; set it to {kind}")
        numbers = [self._graphs[graph] for graph in graphs]
        return numbers if field.form == "tuple" else numbers[0]

    def _signature(self, signature: Signature) -> Record:
        numbering = self._tensors.get(signature.graph, {})
        sides = {"inputs": signature.inputs, "outputs": signature.outputs}
        with _at(f"signature {quoted(signature.key)}") as record:
            if signature.graph not in self._graphs:
                raise FormatError("its graph is not in the model; update or remove the signature")
            for side, tensors in sides.items():
                if lost := [name for name, tensor in tensors.items() if tensor not in numbering]:
                    raise FormatError(
                        f"{quoted(lost[0])} is not in its graph; update or remove the signature"
                    )
                record[side] = [
                    {"name": name, "tensor_index": numbering[tensor]}
                    for name, tensor in tensors.items()
                ]
        number = self._graphs[signature.graph]
        return record | {"signature_key": signature.key, "subgraph_index": number}


def _number_tensors(graph: Graph) -> dict[Tensor, int]:
    """The graph's tensors, then any others that hold their blockwise scales."""
    queue = graph.tensors()
    numbering: dict[Tensor, int] = {}
    for tensor in queue:
        if tensor not in numbering:
            numbering[tensor] = len(numbering)
            queue += _tensors_in_details(tensor).values()
    return numbering


def _tensors_in_details(tensor: Tensor) -> dict[str, Tensor]:
    details = tensor.extras.get("quantization", {}).get("details")
    fields = details.record if details else {}
    return {name: value for name, value in fields.items() if isinstance(value, Tensor)}


def _quantization(tensor: Tensor, numbering: dict[Tensor, int]) -> Record:
    record = dict(tensor.extras.get("quantization", {}))
    if indices := {name: numbering[each] for name, each in _tensors_in_details(tensor).items()}:
        record["details"] = Variant(record["details"].table, record["details"].record | indices)
    if quant := tensor.quant:
        record["scale"], record["zero_point"] = quant.scales, quant.zero_points
        record["quantized_dimension"] = quant.axis
    if tensor.observed_range:
        record["min"], record["max"] = tensor.observed_range
    return record


def _sparsity(sparsity: Sparsity) -> Record:
    def index_vector(values: Array) -> Variant:
        return Variant(_INDEX_VECTORS.get(values.dtype.name, "Int32Vector"), {"values": values})

    def level(dimension: SparseDimension) -> Record:
        record: Record = {"dense_size": dimension.size}
        if dimension.segments is not None and dimension.indices is not None:
            record["format"] = "SPARSE_CSR"
            record["array_segments"] = index_vector(dimension.segments)
            record["array_indices"] = index_vector(dimension.indices)
        return record

    return {
        "traversal_order": sparsity.traversal_order,
        "block_map": sparsity.block_map or None,
        "dim_metadata": [level(dimension) for dimension in sparsity.dimensions],
    }

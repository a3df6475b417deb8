"""Bytes to a model. Every index is checked; what the graph has no place for goes to `extras`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from ringlet.errors import FormatError
from ringlet.formats import appendix, constants, extras, operators, schema, versions
from ringlet.formats.decoder import REMEDY, Decoder
from ringlet.formats.identification import identify
from ringlet.formats.schema import UNKNOWN, Content, Record, Variant
from ringlet.graph import (
    Array,
    DType,
    Graph,
    Model,
    Node,
    Quantization,
    Signature,
    SparseDimension,
    Sparsity,
    Tensor,
)
from ringlet.text import counted, quoted

_MAX_RANK = 64  # NumPy's limit
_NO_BYTES = np.frombuffer(b"", np.uint8)

_Item = TypeVar("_Item")


def read(data: Content) -> Model:
    """The model's constants are views of `data`."""
    return _Reader(data).model()


def _pick(items: Sequence[_Item], index: int, noun: str) -> _Item:
    if not 0 <= index < len(items):
        raise FormatError(f"it refers to {noun} {index}, out of {counted(len(items), noun)}")
    return items[index]


class _Reader:
    def __init__(self, data: Content) -> None:
        self._data = data
        self._format = identify(data)
        self._decoder = Decoder(data, self._format)
        self._root = root = self._decoder.model()
        self._buffers = [self._buffer(*each) for each in enumerate(root.pop("buffers", ()))]
        self._codes = [
            (*operators.read_code(code, self._format), code["version"])
            for code in root.pop("operator_codes", ())
        ]
        self._graphs = [Graph() for _ in root.get("subgraphs", ())]
        # By the identity of a buffer, so that one that is shared is converted once.
        self._values: dict[tuple[int, DType], Array] = {}
        self._copies: dict[int, bytes] = {}
        # What is being read, and its name if it has one.
        self._place, self._name = "the model", ""

    def model(self) -> Model:
        try:
            return self._model(self._root)
        except FormatError as error:
            place = f"{self._place} {quoted(self._name)}" if self._name else self._place
            raise FormatError(f"{place}: {error}; {REMEDY}") from None

    def _at(self, place: str, name: str = "") -> None:
        self._place, self._name = place, name

    def _model(self, root: Record) -> Model:
        if not self._graphs:
            raise FormatError("it has no subgraph")
        for number, record in enumerate(root.pop("subgraphs")):
            self._fill(self._graphs[number], record, f"subgraph {number}")
        model = Model(self._graphs, description=root.pop("description", ""))
        model.signatures = [self._signature(each) for each in root.pop("signature_defs", ())]
        for entry in root.pop("metadata", ()):
            name = entry.get("name", "")
            self._at("metadata", name)
            model.metadata.append((name, self._bytes(entry["buffer"])))
        self._at("the list of metadata buffers")
        if indices := root.pop("metadata_buffer", ()):
            root["metadata_buffer"] = tuple(map(self._bytes, indices))
        if self._decoder.partly_read:
            root[extras.PARTLY_READ] = tuple(sorted(self._decoder.partly_read))
        del root["version"]
        model.extras = {name: value for name, value in root.items() if value}
        model.appendix = appendix.split_off(self._data, self._decoder.end)
        return model

    def _buffer(self, number: int, record: Record) -> Array:
        # An offset of 1 is a writer's placeholder.
        if record["offset"] > 1:
            return self._decoder.payload(record["offset"], record["size"], f"buffer {number}")
        stored: Array = record.get("data", _NO_BYTES)
        return stored

    def _stored(self, index: int) -> Array:
        return _pick(self._buffers, index, "buffer") if index or self._buffers else _NO_BYTES

    def _bytes(self, index: int) -> bytes:
        stored = self._stored(index)
        if id(stored) not in self._copies:
            self._copies[id(stored)] = stored.tobytes()
        return self._copies[id(stored)]

    def _rest(self, table: str, record: Record) -> Record:
        return schema.table(self._format, table).without_defaults(record)

    def _fill(self, graph: Graph, record: Record, place: str) -> None:
        tensors = graph.declared
        for number, tensor in enumerate(record.pop("tensors", ())):
            self._at(f"{place}, tensor {number}", tensor.get("name", ""))
            tensors.append(self._tensor(tensor))
        self._at(f"{place}, blockwise quantization")
        for tensor in tensors:
            _link_details(tensor, tensors)
        for number, operator in enumerate(record.pop("operators", ())):
            self._at(f"{place}, operator {number}")
            graph.nodes.append(self._node(operator, tensors))
        self._at(f"{place}, inputs and outputs")
        graph.inputs = [_pick(tensors, index, "tensor") for index in record.pop("inputs", ())]
        graph.outputs = [_pick(tensors, index, "tensor") for index in record.pop("outputs", ())]
        graph.name = record.pop("name", "")
        graph.extras = self._rest("SubGraph", record)
        self._at(place)
        _mark_empty_constants(graph)

    def _tensor(self, record: Record) -> Tensor:
        type_name, shape = record.pop("type"), record.pop("shape", ())
        if isinstance(type_name, int):
            raise FormatError(f"its element type, number {type_name}, is unknown to Ringlet")
        if len(shape) > _MAX_RANK:
            raise FormatError(f"it has {len(shape):,} dimensions, and the limit is {_MAX_RANK}")
        tensor = Tensor(record.pop("name", ""), DType[type_name], shape)
        tensor.shape_signature = record.pop("shape_signature", None) or None
        tensor.is_variable = record.pop("is_variable")
        if "sparsity" in record:
            tensor.sparsity = _sparsity(record.pop("sparsity"))
        quantization = record.pop("quantization", None)
        if quantization and (rest := _take_quantization(tensor, quantization)):
            record["quantization"] = rest
        buffer = record.pop("buffer")
        if record.get("compression_type", "NONE") != "NONE":
            record[extras.COMPRESSED_DATA] = self._bytes(buffer)
        elif len(stored := self._stored(buffer)):
            tensor.data = self._constant(tensor, stored)
        tensor.extras = self._rest("Tensor", record)
        return tensor

    def _constant(self, tensor: Tensor, stored: Array) -> Array:
        constants.check_size(tensor, len(stored))
        key = id(stored), tensor.dtype
        if key not in self._values:
            self._values[key] = constants.unpack(stored, tensor.dtype)
        values = self._values[key]
        if tensor.sparsity or tensor.dtype.is_opaque:
            return values
        return values[: tensor.size].reshape(tensor.shape)

    def _node(self, record: Record, tensors: list[Tensor]) -> Node:
        operator, is_custom, version = _pick(self._codes, record.pop("opcode_index"), "opcode")
        node = Node(
            operator,
            [None if i == -1 else _pick(tensors, i, "tensor") for i in record.pop("inputs", ())],
            [_pick(tensors, index, "tensor") for index in record.pop("outputs", ())],
            version=version,
            is_custom=is_custom,
            custom_options=record.pop("custom_options", b""),
            intermediates=[_pick(tensors, i, "tensor") for i in record.pop("intermediates", ())],
        )
        offset = record.pop("large_custom_options_offset")
        size = record.pop("large_custom_options_size")
        if offset > 1:
            node.custom_options = self._decoder.copy(offset, size)
        if not is_custom:
            node.options = self._take_options(operator, record)
        if not record.get("mutating_variable_inputs"):
            record.pop("mutating_variable_inputs", None)
        record[extras.VERSION_AS_READ] = version, versions.required_version(node)
        node.extras = self._rest("Operator", record)
        return node

    def _take_options(self, operator: str, record: Record) -> dict[str, Any]:
        """Runtimes ignore a table that is not the operator's own, so that stays in `record`."""
        name = schema.options_tables(self._format).get(operator)
        if not name:
            return {}
        union = operators.options_union(name, self._format)
        if union not in record or record[union].table != name:
            record[extras.NO_OPTIONS] = True
            return {}
        stored = record.pop(union).record
        if UNKNOWN in stored:
            record[extras.UNKNOWN_OPTIONS] = stored.pop(UNKNOWN)
        fields = schema.table(self._format, name).fields
        return {key: self._option(fields[key], value) for key, value in stored.items()}

    def _option(self, field: schema.Field, value: Any) -> Any:
        if field.type != "graph":
            return operators.option_value(field, value)
        if field.form == "tuple":
            return tuple(_pick(self._graphs, index, "subgraph") for index in value)
        return _pick(self._graphs, value, "subgraph")

    def _signature(self, record: Record) -> Signature:
        key = record.get("signature_key", "")
        self._at("signature", key)
        graph = _pick(self._graphs, record["subgraph_index"], "subgraph")

        def named(entries: Sequence[Record]) -> dict[str, Tensor]:
            tensors = {
                entry.get("name", ""): _pick(graph.declared, entry["tensor_index"], "tensor")
                for entry in entries
            }
            if len(tensors) < len(entries):
                raise FormatError("it gives one name to two tensors")
            return tensors

        inputs, outputs = (named(record.get(side, ())) for side in ("inputs", "outputs"))
        return Signature(key, graph, inputs, outputs)


def _take_quantization(tensor: Tensor, record: Record) -> Record:
    """Moves what a tensor can hold out of `record`, and returns the rest."""
    axis = record.pop("quantized_dimension")
    rest = {name: value for name, value in record.items() if len(value)}
    if "scale" in rest:
        tensor.quant = Quantization(rest.pop("scale"), rest.pop("zero_point", ()), axis)
    elif axis:
        rest["quantized_dimension"] = axis
    if "min" in rest and "max" in rest:
        tensor.observed_range = rest.pop("min"), rest.pop("max")
    return rest


def _link_details(tensor: Tensor, tensors: list[Tensor]) -> None:
    """Blockwise scales are tensors of their own, and must be found again if tensors move."""
    details: Variant | None = tensor.extras.get("quantization", {}).get("details")
    fields = details.record if details else {}
    for name in ("scales", "zero_points"):
        if fields.get(name, -1) != -1:
            fields[name] = _pick(tensors, fields[name], "tensor")


def _sparsity(record: Record) -> Sparsity:
    def dimension(level: Record) -> SparseDimension:
        if level["format"] == "DENSE":
            return SparseDimension(level["dense_size"])
        segments, indices = (
            level[name].record.get("values") if name in level else None
            for name in ("array_segments", "array_indices")
        )
        if level["format"] != "SPARSE_CSR" or segments is None or indices is None:
            raise FormatError("a sparse dimension has no segments or no indices")
        return SparseDimension(level["dense_size"], segments, indices)

    dimensions = tuple(map(dimension, record.get("dim_metadata", ())))
    return Sparsity(record.get("traversal_order", ()), record.get("block_map", ()), dimensions)


def _mark_empty_constants(graph: Graph) -> None:
    """A constant without elements has no bytes to show for it: it is read but never written."""
    empty = {
        tensor
        for node in graph.nodes
        for tensor in node.present_inputs
        if 0 in tensor.shape and tensor.data is None and not tensor.is_variable
    }
    if not empty:
        return
    for tensor in empty.difference(graph.inputs, graph.producers()):
        is_flat = tensor.sparsity or tensor.dtype.is_opaque
        try:
            tensor.data = _NO_BYTES.view(tensor.dtype.numpy).reshape(0 if is_flat else tensor.shape)
        except ValueError:
            raise FormatError(f"a constant cannot have the shape {list(tensor.shape)}") from None

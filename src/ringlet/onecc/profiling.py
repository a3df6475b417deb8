"""ONE's tables that trace each operator back to those of the first model in a chain of steps."""

from __future__ import annotations

import struct
from dataclasses import replace

from ringlet.errors import FormatError
from ringlet.graph import Graph, Model, Node
from ringlet.layer_settings import UNCONVERTED

_NAMES, _SOURCES = "ONE_source_table", "ONE_op_table"
_WORD = 4


def with_profile_tables(model: Model, source: Model) -> Model:
    """`model` is what a step has made of `source`."""
    earlier, nodes = dict(source.metadata), source.main.nodes
    names = {number: _name(node).encode() + b"\0" for number, node in enumerate(nodes)}
    sources = {number: _word(number) for number in names}
    if _NAMES in earlier and _SOURCES in earlier:
        names, sources = _decoded(earlier[_NAMES], 1), _decoded(earlier[_SOURCES], _WORD)
    traced = {}
    for number, replaced in enumerate(_replaced_nodes(model.main, source.main)):
        words = b"".join(sources.get(each, b"") for each in replaced)
        numbers = sorted({each for (each,) in struct.iter_unpack("<I", words)})
        traced[number] = b"".join(map(_word, numbers))
    others = [entry for entry in model.metadata if entry[0] not in (_NAMES, _SOURCES)]
    tables = [(_NAMES, _encoded(names, 1)), (_SOURCES, _encoded(traced, _WORD))]
    return replace(model, metadata=others + tables)


def _name(node: Node) -> str:
    name = node.outputs[0].name if node.outputs else node.operator
    return name.encode(errors="replace").decode()


def _replaced_nodes(graph: Graph, source: Graph) -> list[set[int]]:
    """For each node, the positions of those in the source whose work it does.

    A result keeps its name. So a node stands for its namesake, and for all that led to that and
    has none. A node without a namesake belongs with those that it serves.
    """
    positions = {node: position for position, node in enumerate(source.nodes)}
    by_name, producers = {_name(node): node for node in source.nodes}, source.producers()
    namesakes = {node: by_name.get(_name(node).removesuffix(UNCONVERTED)) for node in graph.nodes}
    taken = set(namesakes.values())
    found: dict[Node, set[int]] = {}
    consumers = graph.consumers()
    for node in reversed(graph.nodes):
        parts = [first] if (first := namesakes[node]) else []
        for part in parts:
            before = {producers.get(tensor) for tensor in part.present_inputs} - taken
            parts += filter(None, before)
            taken |= before
        served = (reader for tensor in node.outputs for reader in consumers[tensor])
        found[node] = {positions[part] for part in parts} or {
            position for reader in served for position in found.get(reader, ())
        }
    return [found[node] for node in graph.nodes]


def _word(number: int) -> bytes:
    return number.to_bytes(_WORD, "little")


def _encoded(table: dict[int, bytes], unit: int) -> bytes:
    """A count, and then each entry's number, length in units, and content."""
    entries = (_word(key) + _word(len(value) // unit) + value for key, value in table.items())
    return _word(len(table)) + b"".join(entries)


def _decoded(data: bytes, unit: int) -> dict[int, bytes]:
    table, position = {}, _WORD
    while position + 2 * _WORD <= len(data):
        key, length = struct.unpack_from("<2I", data, position)
        start = position + 2 * _WORD
        position = start + length * unit
        table[key] = data[start:position]
    if position != len(data):
        raise FormatError("the model's profile tables are damaged; remove generate_profile_data")
    return table

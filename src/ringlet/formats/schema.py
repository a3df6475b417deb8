"""The two file formats, as schema.txt declares them. Declarations are parsed on first use."""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ringlet.errors import OptionError

# The bytes of a file, or of a part of one. A view may be of a file that is mapped into memory.
Content = bytes | memoryview
# A table's fields by name. Scalars are always present; other fields only if the file has them.
Record = dict[str, Any]
Form = Literal["scalar", "str", "bytes", "tuple", "array", "table", "tables", "union"]

# The key under which a record of options keeps the fields that the schema does not declare.
UNKNOWN = "unknown_fields"
ALIGNMENT = 16

_STRUCT_CODES = {
    "bool": "?",
    "f32": "f",
    "graph": "i",
    "i8": "b",
    "i32": "i",
    "i64": "q",
    "u8": "B",
    "u16": "H",
    "u32": "I",
    "u64": "Q",
}


class Format(StrEnum):
    TFLITE = "tflite"
    CIRCLE = "circle"

    @staticmethod
    def named(name: str) -> Format:
        if name not in list(Format):
            raise OptionError(f'there is no format {name!r}; use "tflite" or "circle"')
        return Format(name)

    @property
    def identifier(self) -> bytes:
        return b"TFL3" if self is Format.TFLITE else b"CIR0"

    @property
    def other(self) -> Format:
        return Format.CIRCLE if self is Format.TFLITE else Format.TFLITE


class Enumeration:
    """An enum, or the tags of a union."""

    def __init__(self, code: str, values: dict[str, int]) -> None:
        self.code = code
        self.values = values
        self.names = {value: name for name, value in values.items()}


class Field(NamedTuple):
    name: str
    # A union has its tag in the slot before this one.
    slot: int
    form: Form
    # Of a vector, the type of its elements.
    type: str
    # How `struct` and NumPy spell that type, if it is a number.
    code: str
    enumeration: Enumeration | None
    default: Any


class Table:
    def __init__(self, name: str, fields: list[Field], slots: int) -> None:
        self.name = name
        self.fields = {field.name: field for field in fields}
        self.slots = slots
        self.defaults = {field.name: field.default for field in fields if field.form == "scalar"}

    def without_defaults(self, record: Record) -> Record:
        defaults = self.defaults
        return {k: v for k, v in record.items() if k not in defaults or v != defaults[k]}


class Variant(NamedTuple):
    """The value of a union."""

    # The table's name, or its tag if the schema does not know it.
    table: str | int
    record: Record


class UnknownFields(NamedTuple):
    """Fields from a newer schema, as a run of bytes that keeps its meaning when it is moved."""

    # Where in `content` each slot's value is.
    places: dict[int, int]
    content: bytes
    # The position of `content` modulo ALIGNMENT.
    phase: int


class _Declaration(NamedTuple):
    kind: str
    scalar: str
    members: str


@cache
def _declarations() -> dict[str, _Declaration]:
    text = Path(__file__).with_name("schema.txt").read_text("ascii").replace("\n    ", " ")
    return {
        name: _Declaration(kind, scalar, members)
        for kind, name, scalar, members in re.findall(r"\n(\w+) (\w+) ?(\w*):(.*)", text)
    }


def _members(format: Format, declared_name: str) -> Iterator[tuple[str, str, str]]:
    """The name, type and value of each member that the format has."""
    declaration = _declarations().get(declared_name)
    for member in declaration.members.split() if declaration else ():
        owner, _, member = member.rpartition("/")
        if owner in ("", format):
            member, _, value = member.partition("=")
            name, _, type_name = member.partition(":")
            yield name, type_name, value


@cache
def enumeration(format: Format, name: str) -> Enumeration:
    declaration = _declarations()[name]
    number = 0 if declaration.kind == "union" else -1
    values = {}
    for member, _, value in _members(format, name):
        number = values[member] = int(value) if value else number + 1
    return Enumeration(_STRUCT_CODES[declaration.scalar or "u8"], values)


@cache
def table(format: Format, name: str) -> Table:
    fields = []
    slot = 0
    for member, type_name, default in _members(format, name):
        if member != "_":
            fields.append(_field(format, member, slot, type_name, default))
            slot = fields[-1].slot
        slot += 1
    return Table(name, fields, slot)


def _field(format: Format, name: str, slot: int, spelling: str, default: str) -> Field:
    element = spelling.strip("[]<>")
    declaration = _declarations().get(element)
    if element in ("str", "bytes"):
        return Field(name, slot, "str" if element == "str" else "bytes", element, "", None, None)
    if declaration and declaration.kind == "table":
        form: Form = "table" if element == spelling else "tables"
        return Field(name, slot, form, element, "", None, None)
    names = enumeration(format, element) if declaration else None
    if declaration and declaration.kind == "union":
        return Field(name, slot + 1, "union", element, "", names, None)
    code = names.code if names else _STRUCT_CODES[element]
    if element != spelling:
        form = "tuple" if spelling.startswith("[") else "array"
        return Field(name, slot, form, element, code, names, None)
    value: Any
    if names:
        value = default or names.names[0]
    elif element == "bool":
        value = default == "true"
    else:
        value = (float if element == "f32" else int)(default or 0)
    return Field(name, slot, "scalar", element, code, names, value)


@cache
def options_tables(format: Format) -> dict[str, str]:
    """Each builtin operator, with the name of its table of options or else an empty string."""
    return {operator: options for operator, options, _ in _members(format, "BuiltinOperator")}

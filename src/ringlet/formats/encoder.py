"""Records to FlatBuffers bytes. What the format has no name for is refused."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
from flatbuffers import number_types

from ringlet.errors import FormatError
from ringlet.formats import schema
from ringlet.formats.schema import (
    ALIGNMENT,
    UNKNOWN,
    Field,
    Format,
    Record,
    Table,
    UnknownFields,
    Variant,
)
from ringlet.text import one_of

# The key under which a record may say how messages should name it.
PLACE = "place"

_NUMBER_TYPES = {
    "?": number_types.BoolFlags,
    "b": number_types.Int8Flags,
    "B": number_types.Uint8Flags,
    "i": number_types.Int32Flags,
    "I": number_types.Uint32Flags,
    "q": number_types.Int64Flags,
    "Q": number_types.Uint64Flags,
    "f": number_types.Float32Flags,
}


class Following(NamedTuple):
    """A vector that the caller appends to the encoded tables."""

    # From their end to its length.
    distance: int


def encode(model: Record, format: Format) -> bytes:
    """The result's length is a multiple of ALIGNMENT."""
    builder = flatbuffers.Builder(1 << 16)
    builder.Prep(ALIGNMENT, 0)
    root = _Encoder(builder, format).table(schema.table(format, "Model"), model, "the model")
    builder.Finish(root, format.identifier)
    return bytes(builder.Output())


class _Encoder:
    """A builder works backward from the end of the file, so all that a table refers to is first."""

    def __init__(self, builder: flatbuffers.Builder, format: Format) -> None:
        self._builder = builder
        self._format = format

    def table(self, table: Table, record: Record, place: str) -> int:
        place = record.get(PLACE, place)
        if strangers := record.keys() - table.fields.keys() - {PLACE, UNKNOWN}:
            raise self._lacks(f"field {min(strangers)}", place)
        references: dict[int, int] = {}
        numbers: list[tuple[str, int, Any, Any]] = []
        for field in reversed(table.fields.values()):
            value = record.get(field.name)
            if value is None:
                continue
            if field.form == "scalar":
                value, default = self._numbers(field, (value, field.default), place)
                numbers.append((field.code, field.slot, value, default))
            elif field.form == "union":
                tag, references[field.slot] = self._variant(field, value, place)
                numbers.append(("B", field.slot - 1, tag, 0))
            else:
                references[field.slot] = self._referent(field, value, place)
        unknown = self._unknown_fields(table, record[UNKNOWN], place) if UNKNOWN in record else {}

        builder = self._builder
        builder.StartObject(max(table.slots, max(unknown, default=-1) + 1))
        for slot, offset in unknown.items():
            builder.current_vtable[slot] = offset
        for slot, offset in references.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        # Widest first, which needs the least padding.
        for code, slot, value, default in sorted(numbers, key=lambda n: -struct.calcsize(n[0])):
            builder.PrependSlot(_NUMBER_TYPES[code], slot, value, default)
        return int(builder.EndObject())

    def _lacks(self, what: str, place: str) -> FormatError:
        format = self._format
        return FormatError(f"{place}: .{format} has no {what}; save the model as .{format.other}")

    def _numbers(self, field: Field, values: Any, place: str) -> tuple[Any, ...]:
        """The values as the file will hold them."""
        try:
            if field.enumeration:
                values = [self._enumerated(field, value, place) for value in values]
            if field.code == "?" and any(value not in (0, 1) for value in values):
                raise TypeError("true or false is required")
            layout = f"<{len(values)}{field.code}"
            return struct.unpack(layout, struct.pack(layout, *values))
        except (struct.error, TypeError, ValueError, OverflowError) as error:
            kind = "a vector of" if field.form == "tuple" else "one"
            raise FormatError(
                f"{place}: {field.name} cannot be stored ({error}); give {kind} {field.type}"
            ) from None

    def _enumerated(self, field: Field, value: str | int, place: str) -> int:
        """A number stands for a value from a newer schema, so it must have no meaning in this."""
        known = field.enumeration
        assert known
        if isinstance(value, str) and value in known.values:
            return known.values[value]
        if isinstance(value, int) and value not in known.names:
            return value
        if isinstance(value, int):
            raise FormatError(
                f"{place}: {field.name} number {value} would mean {known.names[value]} in "
                f".{self._format}; give the value's name, or keep the format that it came in"
            )
        if value in schema.enumeration(self._format.other, field.type).values:
            raise self._lacks(f"{field.name} {value}", place)
        raise FormatError(f"{place}: {field.name} cannot be {value!r}; use {one_of(known.values)}")

    def _variant(self, field: Field, variant: Variant, place: str) -> tuple[int, int]:
        tag = self._enumerated(field, variant.table, place)
        table = schema.table(self._format, str(variant.table))
        return tag, self.table(table, variant.record, place)

    def _referent(self, field: Field, value: Any, place: str) -> int:
        builder = self._builder
        offset: int
        match field.form, value:
            case "table", _:
                offset = self.table(schema.table(self._format, field.type), value, place)
            case "tables", _:
                table = schema.table(self._format, field.type)
                items = [self.table(table, item, place) for item in reversed(value)]
                builder.StartVector(4, len(items), 4)
                for item in items:
                    builder.PrependUOffsetTRelative(item)
                offset = builder.EndVector()
            case "str", str():
                offset = builder.CreateString(value, errors="surrogateescape")
            case "array", Following():
                offset = -value.distance
            case "bytes" | "array", bytes() | bytearray():
                builder.Prep(ALIGNMENT, len(value))
                offset = builder.CreateByteVector(value)
            case "array", _:
                offset = builder.CreateNumpyVector(np.asarray(value, field.code).reshape(-1))
            case "tuple", _:
                numbers = np.array(self._numbers(field, value, place), field.code)
                offset = builder.CreateNumpyVector(numbers)
            case _:
                raise FormatError(
                    f"{place}: {field.name} cannot be {type(value).__name__}; give {field.type}"
                )
        return offset

    def _unknown_fields(self, table: Table, fields: UnknownFields, place: str) -> dict[int, int]:
        """Puts the fields right behind the table to come, and returns where each one is."""
        if min(fields.places) < table.slots or max(fields.places.values()) > 1 << 15:
            raise FormatError(
                f"{place}: its options have fields that Ringlet does not know and cannot carry "
                f"into .{self._format}; keep the original file"
            )
        content = bytes(fields.phase) + fields.content
        self._builder.Prep(ALIGNMENT, len(content))
        start = self._builder.CreateByteVector(content) - 4 - fields.phase
        return {slot: start - place for slot, place in fields.places.items()}

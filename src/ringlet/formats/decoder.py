"""FlatBuffers bytes to records, trusting no offset and no length."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ringlet.errors import FormatError
from ringlet.formats import schema
from ringlet.formats.limits import MOST_LISTED
from ringlet.formats.schema import (
    ALIGNMENT,
    UNKNOWN,
    Content,
    Field,
    Format,
    Record,
    Table,
    UnknownFields,
    Variant,
)
from ringlet.graph import Array

REMEDY = "download or export the model again"

# Parts of a file may be shared, so a small file can describe an enormous model. Decoding stops
# once it has visited this many times the file's bytes.
_VISITS_PER_BYTE = 4
_FREE_VISITS = 1 << 20
_VISITS_PER_TABLE = 32

_u32 = struct.Struct("<I").unpack_from
_i32 = struct.Struct("<i").unpack_from


class _DamageError(Exception):
    """Gathers the path to the damage on its way out."""

    def __init__(self, cause: str) -> None:
        self.cause = cause
        self.path = ""


class _Layout(NamedTuple):
    """What a vtable says, worked out once for all the tables that share it."""

    size: int
    scalars: Sequence[tuple[Field, int, Callable[[Content, int], tuple[Any, ...]]]]
    # With the offset of a union's tag.
    references: list[tuple[Field, int, int]]
    unknown: dict[int, int]


class Decoder:
    def __init__(self, data: Content, format: Format) -> None:
        self._data = data
        self._format = format
        self._visits_left = _VISITS_PER_BYTE * len(data) + _FREE_VISITS
        self._layouts: dict[tuple[Table, int], _Layout] = {}
        self._payloads: dict[tuple[int, int], Array] = {}
        # Where the last byte read so far ends.
        self.end = 0
        # Tables, other than options, that had fields from a newer schema.
        self.partly_read: set[str] = set()

    def model(self) -> Record:
        table, (start,) = schema.table(self._format, "Model"), _u32(self._data)
        # Decoding meets the same damage, and can say where it is.
        with suppress(_DamageError):
            self._count_lists(table, start, Counter())
        try:
            return self._table(table, start)
        except _DamageError as damage:
            raise FormatError(f"model{damage.path} {damage.cause}; {REMEDY}") from None

    def payload(self, start: int, size: int, place: str) -> Array:
        """Bytes that are stored after the FlatBuffer."""
        if (start, size) not in self._payloads:
            try:
                self._visit(start, size)
            except _DamageError as damage:
                raise FormatError(f"{place} {damage.cause}; {REMEDY}") from None
            self._payloads[start, size] = np.frombuffer(self._data, np.uint8, size, start)
        return self._payloads[start, size]

    def copy(self, start: int, size: int) -> bytes:
        try:
            self._visit(start, size)
        except _DamageError as damage:
            raise FormatError(f"its data {damage.cause}") from None
        return bytes(self._data[start : start + size])

    def _visit(self, start: int, size: int) -> None:
        end = start + size
        if start < 0:
            raise _DamageError("starts before the file does, so the file is damaged")
        if end > self.end:
            if end > len(self._data):
                raise _DamageError(
                    f"reaches byte {end:,}, but the file has only {len(self._data):,}: "
                    "it is truncated or damaged"
                )
            self.end = end
        self._charge(size)

    def _charge(self, visits: int) -> None:
        self._visits_left -= visits
        if self._visits_left < 0:
            raise _DamageError("reuses the same bytes over and over, so the file is damaged")

    def _count_lists(self, table: Table, start: int, counts: Counter[str]) -> None:
        for field, offset, _ in self._layout_at(table, start).references:
            if limit := MOST_LISTED.get(field.name):
                items = self._items(start + offset + _u32(self._data, start + offset)[0])
                counts[field.name] += len(items)
                if counts[field.name] > limit:
                    raise FormatError(
                        f"the model has at least {counts[field.name]:,} {field.name}; the limit "
                        f"is {limit:,}; use a loop in the source model, or split it"
                    )
                for item in items if field.name == "subgraphs" else ():
                    subgraph = item + _u32(self._data, item)[0]
                    self._count_lists(schema.table(self._format, field.type), subgraph, counts)

    def _items(self, vector: int) -> range:
        """The positions of the references in a vector of tables."""
        self._visit(vector, 4)
        size = 4 * _u32(self._data, vector)[0]
        self._visit(vector + 4, size)
        return range(vector + 4, vector + 4 + size, 4)

    def _layout_at(self, table: Table, start: int) -> _Layout:
        self._visit(start, 4)
        vtable = start - _i32(self._data, start)[0]
        layout = self._layouts.get((table, vtable)) or self._layout(table, vtable)
        if start + layout.size > self.end:
            self._visit(start + layout.size, 0)
        self._charge(_VISITS_PER_TABLE)
        return layout

    def _table(self, table: Table, start: int) -> Record:
        data, layout = self._data, self._layout_at(table, start)
        record = table.defaults.copy()
        for field, offset, unpack in layout.scalars:
            (value,) = unpack(data, start + offset)
            names = field.enumeration
            record[field.name] = names.names.get(value, value) if names else value
        for field, offset, tag_offset in layout.references:
            target = start + offset + _u32(data, start + offset)[0]
            try:
                if field.form != "union":
                    record[field.name] = self._referent(field, target)
                elif tag := data[start + tag_offset]:
                    record[field.name] = self._variant(field, tag, target)
            except _DamageError as damage:
                damage.path = f".{field.name}{damage.path}"
                raise
        if layout.unknown:
            if "Options" in table.name:
                record[UNKNOWN] = self._unknown_fields(start, layout.unknown)
            else:
                self.partly_read.add(table.name)
        return record

    def _layout(self, table: Table, vtable: int) -> _Layout:
        self._visit(vtable, 4)
        (length,) = struct.unpack_from("<H", self._data, vtable)
        if length < 4 or length % 2:
            raise _DamageError("has no valid list of fields, so the file is damaged")
        self._visit(vtable, length)
        stored = struct.unpack_from(f"<{length // 2 - 2}H", self._data, vtable + 4)
        offsets = {slot: offset for slot, offset in enumerate(stored) if offset}

        size, scalars, references = 4, [], []
        for field in table.fields.values():
            offset = offsets.get(field.slot)
            if offset is None:
                continue
            if field.form == "scalar":
                number = struct.Struct("<" + field.code)
                scalars.append((field, offset, number.unpack_from))
                size = max(size, offset + number.size)
            elif field.form != "union" or field.slot - 1 in offsets:
                tag_offset = offsets[field.slot - 1] if field.form == "union" else 0
                references.append((field, offset, tag_offset))
                size = max(size, offset + 4, tag_offset + 1)
        unknown = {slot: offset for slot, offset in offsets.items() if slot >= table.slots}
        size = max([size, *(offset + 1 for offset in unknown.values())])
        layout = self._layouts[table, vtable] = _Layout(size, scalars, references, unknown)
        return layout

    def _variant(self, field: Field, tag: int, start: int) -> Variant:
        assert field.enumeration
        name = field.enumeration.names.get(tag)
        table = schema.table(self._format, name or f"unknown {field.type}")
        return Variant(name or tag, self._table(table, start))

    def _referent(self, field: Field, start: int) -> Any:
        data, form = self._data, field.form
        if form == "table":
            return self._table(schema.table(self._format, field.type), start)
        if form == "tables":
            return self._tables(schema.table(self._format, field.type), self._items(start))
        self._visit(start, 4)
        (count,) = _u32(data, start)
        start += 4
        if form == "str":
            self._visit(start, count + 1)
            # Names need not be UTF-8, and are written back as they were.
            return str(data[start : start + count], "utf-8", "surrogateescape")
        if form == "bytes":
            self._visit(start, count)
            return bytes(data[start : start + count])
        self._visit(start, count * struct.calcsize(field.code))
        if form == "array":
            return np.frombuffer(data, field.code, count, start)
        values = struct.unpack_from(f"<{count}{field.code}", data, start)
        names = field.enumeration
        return tuple(names.names.get(value, value) for value in values) if names else values

    def _tables(self, table: Table, items: range) -> tuple[Record, ...]:
        records: list[Record] = []
        try:
            for position in items:
                records.append(self._table(table, position + _u32(self._data, position)[0]))
        except _DamageError as damage:
            damage.path = f"[{len(records)}]{damage.path}"
            raise
        return tuple(records)

    def _unknown_fields(self, table_start: int, offsets: dict[int, int]) -> UnknownFields:
        """Copies enough to be right whether each field is a number, a string or a vector.

        References are relative and point forward, so they survive if all that follows them moves
        too. A number that looks like a reference only makes the copy longer.
        """
        data = self._data
        first = table_start + min(offsets.values())
        end = table_start + max(offsets.values()) + 8
        for offset in offsets.values():
            position = table_start + offset
            if position % 4 or position + 4 > len(data):
                continue
            target = position + _u32(data, position)[0]
            if target % 4 == 0 and position < target <= len(data) - 4:
                (count,) = _u32(data, target)
                if target + 4 + count <= len(data):
                    end = max(end, target + 4 + 8 * count + 1)
        content = bytes(data[first:end])
        self._charge(len(content) + 4 * len(offsets))
        places = {slot: table_start + offset - first for slot, offset in offsets.items()}
        return UnknownFields(places, content, first % ALIGNMENT)

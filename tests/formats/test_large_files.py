"""Large models are mapped and streamed, and files that list too much are refused unread."""

import struct
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest
from support.published_schemas import pack, unpack

import ringlet
from ringlet import storage
from ringlet.formats import buffers
from ringlet.formats.limits import MOST_LISTED


@contextmanager
def allocating_less_than(limit):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("format", ["tflite", "circle"])
def test_a_buffer_of_over_4_gib_is_mapped(model, tmp_path, format):
    edited, size, start = unpack(storage.to_bytes(model, format)), 3 * (3 << 29), 1 << 12
    weights = next(each for each in edited.subgraphs[0].tensors if each.name == b"weights")
    weights.shape, buffer = [3, size // 3], edited.buffers[weights.buffer]
    buffer.data, buffer.offset, buffer.size = None, start, size
    with (tmp_path / "sparse").open("wb") as file:
        file.write(pack(edited, format))
        file.seek(start + size - 1)
        file.write(b"\7")
    with allocating_less_than(8 << 20):
        assert ringlet.load(tmp_path / "sparse").main.nodes[0].inputs[1].data[-1, -1] == 7
        assert ringlet.summarize(tmp_path / "sparse").constant_bytes == size


@pytest.mark.parametrize("most_inline", [0, buffers.MAX_INLINE_DATA])
def test_saving_and_packing_copy_no_weights(tmp_path, monkeypatch, most_inline):
    monkeypatch.setattr(storage, "LEAST_MAPPED_BYTES", 1)
    monkeypatch.setattr(buffers, "MAX_INLINE_DATA", most_inline)
    builder, path = ringlet.Builder(), tmp_path / "net.circle"
    table = np.arange(4 << 20, dtype=np.float32).reshape(-1, 8)
    builder.model(builder.add("GATHER", table, builder.input([1], "int32"))).save(path)
    with allocating_less_than(table.nbytes // 4):
        model = ringlet.load(path)
        model.description = "long enough to move the weights"
        model.save(path)
        ringlet.pack(path, tmp_path / "net.zip")
        ringlet.load(tmp_path / "net.zip").save(tmp_path / "net.tflite")
    for each in (model, ringlet.load(tmp_path / "net.tflite")):
        np.testing.assert_array_equal(each.main.nodes[0].inputs[0].data, table)


def with_long_list(data, slot, count, in_subgraph):
    """The list is moved to the end of the file. Its items are junk, which nothing may read."""

    def field(table, slot):
        vtable = table - struct.unpack_from("<i", data, table)[0]
        return table + struct.unpack_from("<H", data, vtable + 4 + 2 * slot)[0]

    def target(reference):
        return reference + struct.unpack_from("<I", data, reference)[0]

    table = target(target(field(target(0), 2)) + 4) if in_subgraph else target(0)
    edited, reference = bytearray(data), field(table, slot)
    struct.pack_into("<I", edited, reference, len(data) - reference)
    return edited + struct.pack("<I", count) + b"\xff" * 4 * count


@pytest.mark.parametrize(
    ("name", "slot", "in_subgraph"),
    [("operators", 3, True), ("tensors", 0, True), ("subgraphs", 2, False), ("buffers", 4, False)],
)
def test_long_lists_are_refused_before_their_items_are_read(model, name, slot, in_subgraph):
    data, limit = storage.to_bytes(model, "tflite"), MOST_LISTED[name]
    with pytest.raises(ringlet.FormatError, match=f"{name}; the limit is {limit:,}"):
        ringlet.load(with_long_list(data, slot, limit + 1, in_subgraph))
    with pytest.raises(ringlet.FormatError, match=rf"{name}\[0\] reaches byte"):
        ringlet.load(with_long_list(data, slot, limit, in_subgraph))


def test_the_operators_of_all_subgraphs_count(model, monkeypatch):
    monkeypatch.setitem(MOST_LISTED, "operators", 1)
    model.graphs.append(model.main.copy())
    with pytest.raises(ringlet.FormatError, match="at least 2 operators"):
        ringlet.load(storage.to_bytes(model, "tflite"))

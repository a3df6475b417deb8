"""x86-64, from SSE4.2 to AVX-512."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import xor

import numpy as np

from ringlet.graph import Array, DType
from ringlet.kernel.buffers import Buffer, Lookup, load, pick
from ringlet.kernel.expr import Const, Expr, const, select
from ringlet.kernel.lanes import Instruction, broadcast, by_registers, shuffle
from ringlet.kernel.linear import Linear
from ringlet.targets.target import INT16, INT32, INT64, Dot, Target, widening_step

INT8, UINT8 = DType.INT8, DType.UINT8

_SSE4 = {"sse3", "ssse3", "sse4.1", "sse4.2", "popcnt"}
_AVX2 = _SSE4 | {"avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt"}
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}


def x86_targets(triple: str, cpu: str, has: set[str]) -> Iterator[Target]:
    """Those that a processor with these features runs, the fastest first."""
    levels = (
        ("avx512-vnni", 64, _AVX512 | {"avx512vnni"} | (has & {"avx512vbmi"})),
        ("avx-vnni", 32, _AVX2 | {"avxvnni"}),
        ("avx512", 64, _AVX512),
        ("avx2", 32, _AVX2),
    )
    for name, vector_bytes, features in levels:
        if features <= has:
            yield X86(name, vector_bytes, vector_bytes // 2, triple, cpu, frozenset(features))
    yield Sse4("portable", 16, 16, triple, cpu, frozenset(_SSE4))


class Sse4(Target):
    """No intrinsics: LLVM finds the instruction for pairs of products by itself."""

    def integer_dots(self) -> Sequence[Dot]:
        return (Dot(INT16, INT16, INT32, 2, widening_step, is_fused=False),)


class X86(Target):
    @property
    def converts_halves(self) -> bool:
        return True

    @property
    def has_masks(self) -> bool:
        return self.vector_bytes == 64

    def for_floats(self, channels: int) -> Target:
        """Zen 4 takes as long for 512 bits as for 256 bits twice."""
        wastes_half = self.vector_bytes == 64 and channels > 4 and 0 < channels % 16 <= 8
        return replace(self, vector_bytes=32) if wastes_half and self.cpu == "znver4" else self

    def _call(self, stem: str, dtype: DType, *operands: Expr) -> Expr:
        """An instruction that AVX2 and AVX-512 both have, on whole registers."""
        name = f"avx512.{stem}.512" if self.vector_bytes == 64 else f"avx2.{stem}"
        whole = [broadcast(operand, self.lanes(operand.dtype)) for operand in operands]
        return Instruction(f"llvm.x86.{name}", dtype, self.lanes(dtype), *whole)

    def integer_dots(self) -> Sequence[Dot]:
        if self.features.isdisjoint({"avx512vnni", "avxvnni"}):
            return (Dot(INT16, INT16, INT32, 2, self._multiply_pairs, is_fused=False),)
        return Dot(UINT8, INT8, INT32, 4, self._vnni), Dot(INT16, INT16, INT32, 2, self._vnni)

    def _multiply_pairs(self, total: Expr, activations: Expr, weights: Expr) -> Expr:
        stem = "pmaddw.d" if self.vector_bytes == 64 else "pmadd.wd"
        return total + self._call(stem, INT32, activations, weights)

    def _vnni(self, total: Expr, activations: Expr, weights: Expr) -> Expr:
        stem = "vpdpbusd" if weights.dtype is INT8 else "vpdpwssd"
        name = f"llvm.x86.avx512.{stem}.{8 * self.vector_bytes}"
        return Instruction(name, INT32, total.lanes, total, activations, weights)

    def narrow(self, parts: Sequence[Expr], dtype: DType) -> tuple[Expr, Array]:
        count = 32 // dtype.bits
        sources = [min(index, len(parts) - 1) for index in range(count)]
        vectors = [parts[source] for source in sources]
        vectors = [self._call("packssdw", INT16, *vectors[i : i + 2]) for i in range(0, count, 2)]
        if dtype is not INT16:
            vectors = [self._call("packsswb" if dtype is INT8 else "packuswb", dtype, *vectors)]
        # Packing works within each 16 bytes, which take four lanes from every part in turn.
        lanes = np.arange(len(parts) * self.lanes(INT32)).reshape(len(parts), -1, 4)
        return vectors[0], lanes[sources].transpose(1, 0, 2).reshape(-1)

    @property
    def floor_multiply_add(self) -> Callable[[Expr, Expr, Expr], Expr] | None:
        return self._floor_multiply_add if self.vector_bytes == 64 else None

    @staticmethod
    def _floor_multiply_add(a: Expr, b: Expr, c: Expr) -> Expr:
        operands = [broadcast(operand, 16) for operand in (a, b, c)]
        downward, all_lanes = const(9), const(-1, INT16)
        real = Instruction("llvm.x86.avx512.vfmadd.ps.512", a.dtype, 16, *operands, downward)
        rest = broadcast(const(0), 16), all_lanes, downward
        return Instruction("llvm.x86.avx512.mask.cvtps2dq.512", INT32, 16, real, *rest)

    def multiply_add_high(self, a: Expr, b: Expr, c: Expr) -> Expr:
        if max(a.lanes, b.lanes, c.lanes) < 4:
            return super().multiply_add_high(a, b, c)
        return by_registers(self._multiply_add_high, self.lanes(INT32), a, b, c)

    @staticmethod
    def _multiply_add_high(a: Expr, b: Expr, c: Expr) -> Expr:
        """The widening multiplication takes every other lane, so it is needed twice."""
        lanes = a.lanes

        def every_other(value: Expr, first: int) -> Expr:
            if isinstance(value, Const):
                return shuffle([value], range(first, lanes, 2)).cast(INT64)
            moved = pick(value, [lane | 1 for lane in range(lanes)]) if first else value
            return (moved.bitcast(INT64) << 32) >> 32

        sums = [
            every_other(a, first) * every_other(b, first) + pick(c, range(first, lanes, 2))
            for first in (0, 1)
        ]
        high_halves = [(lane | 1) + lanes * (lane & 1) for lane in range(lanes)]
        return shuffle([each.bitcast(INT32) for each in sums], high_halves)

    def lookup(self, entry: Lookup) -> Expr:
        table, permutes = entry.table.data, "avx512vbmi" in self.features
        if table is None or entry.lanes < 8 or entry.dtype is DType.BOOL:
            return super().lookup(entry)
        # Wider entries are looked up byte by byte, which beats a gather only with permutes.
        if table.itemsize > (4 if permutes else 1):
            return super().lookup(entry)
        look_up = self._permuted if permutes else self._shuffled
        planes = [
            by_registers(
                partial(look_up, self._table_rows(plane)), self.vector_bytes, *entry.operands
            )
            for plane in np.ascontiguousarray(table).view(np.uint8).reshape(256, -1).T
        ]
        while len(planes) > 1:
            wider = DType(f"uint{2 * planes[0].dtype.bits}")
            picks = np.arange(2 * entry.lanes).reshape(2, -1).T.reshape(-1).tolist()
            pairs = zip(planes[::2], planes[1::2], strict=True)
            planes = [shuffle(pair, picks).bitcast(wider) for pair in pairs]
        return planes[0].bitcast(entry.dtype)

    def _table_rows(self, table: Array) -> list[Expr]:
        if "avx512vbmi" in self.features:
            rows: Array = table.reshape(4, 64)
        else:
            rows = table.reshape(2, 8, 16).copy()
            rows[:, 1:] ^= table.reshape(2, 8, 16)[:, :-1]
            rows = np.tile(rows.reshape(16, 16), self.vector_bytes // 16)
        buffer = Buffer.holding(rows)
        return [load(buffer, Linear({}, row)) for row in np.arange(rows.size).reshape(rows.shape)]

    @staticmethod
    def _permuted(rows: list[Expr], codes: Expr) -> Expr:
        name = "llvm.x86.avx512.vpermi2var.qi.512"
        low, high = (Instruction(name, UINT8, 64, rows[i], codes, rows[i + 1]) for i in (0, 2))
        return select(codes.bitcast(INT8) < 0, high, low)

    def _shuffled(self, rows: list[Expr], codes: Expr) -> Expr:
        """A negative index yields 0, and rows hold differences: those up to the code's add up."""
        stem = "pshuf.b"
        indices = [(codes & 0x7F) - 16 * row for row in range(8)]
        low, high = (
            reduce(
                xor, [self._call(stem, UINT8, *pair) for pair in zip(half, indices, strict=True)]
            )
            for half in (rows[:8], rows[8:])
        )
        return select(codes.bitcast(INT8) < 0, high, low)

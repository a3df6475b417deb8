"""Prints a kernel as finished LLVM IR, in SSA form, so that LLVM's optimizer need not run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from ringlet.graph import DType
from ringlet.kernel import primitives as p
from ringlet.kernel.buffers import Buffer, Lifetime, Load
from ringlet.kernel.expr import INDEX, Apply, Assume, Const, Expr, select
from ringlet.kernel.lanes import Instruction, Shuffle
from ringlet.kernel.linear import Linear
from ringlet.kernel.statements import (
    Assign,
    Block,
    Kernel,
    Let,
    Register,
    Require,
    Serial,
    Statement,
    Store,
    When,
    While,
    subexpressions,
    walk,
)
from ringlet.targets.arguments import ALIGNMENT, Arguments, PrintedKernel
from ringlet.targets.llvm.instructions import instruction, literal, type_name
from ringlet.targets.target import Target


class _Value(NamedTuple):
    name: str
    # How deep in the nest of blocks it is defined.
    depth: int


@dataclass
class _Scope:
    lines: list[str] = field(default_factory=list)
    # What to forget on leaving it.
    known: list[Expr | str] = field(default_factory=list)


def print_kernel(kernel: Kernel, target: Target) -> PrintedKernel:
    """The text is a function's definition, from its parameters on."""
    return _Printer(target).kernel(kernel)


class _Printer:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.arguments = Arguments()
        self.scopes = [_Scope()]
        # By expression, and by the text of the instruction, which finds common subexpressions.
        self.values: dict[Expr | str, _Value] = {}
        self.registers: dict[Register, str] = {}
        self.wide_indices: dict[Expr, _Value] = {}
        self.locals: dict[Buffer, str] = {}
        self.numbers = count()
        self.block = "entry"
        self.exits: list[str] = []

    def kernel(self, kernel: Kernel) -> PrintedKernel:
        self.values |= {kernel.begin: _Value("%begin", 0), kernel.end: _Value("%end", 0)}
        self.statements(kernel.body)
        lines = ["(ptr %regions, ptr %places, i32 %begin, i32 %end) #0 {", "entry:"]
        for buffer, name in self.locals.items():
            lines.append(f"{name} = alloca [{buffer.bytes} x i8], align {ALIGNMENT}")
        for index in range(len(self.arguments)):
            a = f"%a{index}"
            lines += [
                f"{a}.place = getelementptr i64, ptr %places, i64 {2 * index}",
                f"{a}.region = load i64, ptr {a}.place",
                f"{a}.next = getelementptr i64, ptr {a}.place, i64 1",
                f"{a}.offset = load i64, ptr {a}.next",
                f"{a}.slot = getelementptr ptr, ptr %regions, i64 {a}.region",
                f"{a}.base = load ptr, ptr {a}.slot",
                f"{a} = getelementptr i8, ptr {a}.base, i64 {a}.offset",
            ]
        lines += [*self.scopes[0].lines, "ret i32 0", *self.exits, "}"]
        return self.arguments.printed("\n".join(lines))

    @property
    def depth(self) -> int:
        return len(self.scopes) - 1

    def line(self, *lines: str) -> None:
        self.scopes[-1].lines += lines

    def fresh(self, stem: str) -> str:
        return f"{stem}{next(self.numbers)}"

    def compute(self, text: str, depth: int | None = None, is_pure: bool = True) -> _Value:
        """At a lesser depth, the instruction goes before the loops that are being printed."""
        if text in self.values:
            return self.values[text]
        value = _Value(self.fresh("%v"), self.depth if depth is None else depth)
        self.scopes[value.depth].lines.append(f"{value.name} = {text}")
        return self.remember(text, value) if is_pure else value

    def remember(self, key: Expr | str, value: _Value) -> _Value:
        self.values[key] = value
        self.scopes[value.depth].known.append(key)
        return value

    def value(self, root: Expr) -> _Value:
        if root not in self.values:
            for each in subexpressions([root], self.values):
                if each not in self.values:
                    self.remember(each, self.evaluate(each))
        return self.values[root]

    def typed(self, value: Expr, lanes: int | None = None) -> str:
        """An operand with its type; a scalar is repeated to fill `lanes`."""
        lanes = lanes or value.lanes
        return f"{type_name(value.dtype, lanes)} {self.named(value, lanes)}"

    def named(self, value: Expr, lanes: int) -> str:
        if isinstance(value, Const):
            return literal(value, lanes)
        if value.lanes == lanes:
            return self.value(value).name
        return self.shuffle([value], (0,) * lanes).name

    def evaluate(self, value: Expr) -> _Value:
        if isinstance(value, Const):
            return _Value(literal(value, 1) if value.lanes == 1 else "", 0)
        if (expansion := self.target.expand(value)) is not None:
            return _Value(self.named(expansion, value.lanes), self.depth)
        match value:
            case Apply():
                return self.apply(value)
            case Assume():
                return self.value(value.operands[0])
            case Load():
                return self.load(value)
            case Shuffle():
                return self.shuffle(value.operands, value.picks)
            case Instruction():
                result = type_name(value.dtype, value.lanes)
                operands = ", ".join(map(self.typed, value.operands))
                return self.compute(f"call {result} @{value.name}({operands})")
        raise AssertionError("a value is used outside the block that computes it")

    def apply(self, value: Apply) -> _Value:
        if value.dtype.is_float and value.primitive in (p.MINIMUM, p.MAXIMUM):
            a, b = value.operands
            return self.value(select(b < a if value.primitive is p.MINIMUM else a < b, b, a))
        lanes = None if value.primitive is p.BITCAST else value.lanes
        text = instruction(value, [self.typed(operand, lanes) for operand in value.operands])
        is_index = value.lanes == 1 and value.dtype is INDEX
        depth = max(self.values[operand].depth for operand in value.operands) if is_index else None
        return self.compute(text, depth)

    def shuffle(self, sources: Sequence[Expr], picks: Sequence[int]) -> _Value:
        dtype = sources[0].dtype
        scalar = type_name(dtype)

        def vector(source: Expr) -> tuple[str, int]:
            if source.lanes > 1:
                return self.named(source, source.lanes), source.lanes
            text = f"insertelement <1 x {scalar}> poison, {self.typed(source)}, i32 0"
            return self.compute(text).name, 1

        def select_lanes(
            parts: Sequence[tuple[str, int]], wanted: Sequence[int]
        ) -> tuple[str, int]:
            width = max(lanes for _, lanes in parts)
            names = [
                name if lanes == width else select_lanes([(name, lanes)], _padded(lanes, width))[0]
                for name, lanes in parts
            ]
            first, second = (*names, "poison")[:2]
            gap, kind = width - parts[0][1], f"<{width} x {scalar}>"
            mask = ", ".join(
                "i32 poison" if pick < 0 else f"i32 {pick + gap * (pick >= parts[0][1])}"
                for pick in wanted
            )
            text = f"shufflevector {kind} {first}, {kind} {second}, <{len(wanted)} x i32> <{mask}>"
            return self.compute(text).name, len(wanted)

        if len(picks) == 1:
            return self.compute(f"extractelement {self.typed(sources[0])}, i32 {picks[0]}")
        parts = list(map(vector, sources))
        while len(parts) > 2:
            pairs = [parts[i : i + 2] for i in range(0, len(parts), 2)]
            parts = [select_lanes(pair, range(sum(n for _, n in pair))) for pair in pairs]
        return _Value(select_lanes(parts, picks)[0], self.depth)

    def pointer(self, buffer: Buffer, address: Linear) -> str:
        """Typed. Each term is added in the outermost loop where it is known."""
        base, start = self.base(buffer)
        size = buffer.dtype.numpy.itemsize
        pointer = _Value(base, 0)
        terms = [(self.wide(term), k) for term, k in address.terms.items() if term.lanes == 1]
        for (name, depth), factor in sorted(terms, key=lambda term: term[0].depth):
            offset = self.compute(f"mul nsw i64 {name}, {factor * size}", depth)
            pointer = self.compute(
                f"getelementptr i8, ptr {pointer.name}, i64 {offset.name}", depth
            )
        if start := start + size * int(address.offset if address.is_regular else 0):
            pointer = self.compute(f"getelementptr i8, ptr {pointer.name}, i64 {start}")
        if address.is_regular:
            return f"ptr {pointer.name}"
        varying = {term: k for term, k in address.terms.items() if term.lanes > 1}
        offsets = Linear(varying, address.offset).expr()
        text = f"getelementptr i{8 * size}, ptr {pointer.name}, {self.typed(offsets)}"
        return f"<{offsets.lanes} x ptr> {self.compute(text).name}"

    def base(self, buffer: Buffer) -> tuple[str, int]:
        if buffer.lifetime is Lifetime.LOCAL:
            return self.locals.setdefault(buffer, f"%local{len(self.locals)}"), 0
        argument, start = self.arguments.place(buffer)
        return f"%a{argument}", start

    def wide(self, index: Expr) -> _Value:
        if index in self.wide_indices:
            return self.wide_indices[index]
        name, depth = self.value(index)
        return self.compute(f"sext i32 {name} to i64", depth)

    def load(self, value: Load) -> _Value:
        pointer, lanes = self.pointer(value.buffer, value.address), value.lanes
        kind = type_name(_in_memory(value.dtype), lanes)
        if value.address.is_regular and (whole := self.masked_lanes(value)):
            wide = type_name(_in_memory(value.dtype), whole)
            text = (
                f"call {wide} @llvm.masked.load({pointer}, {_first(lanes, whole)}, {wide} poison)"
            )
            loaded = self.compute(text, is_pure=value.buffer.is_constant)
            mask = ", ".join(f"i32 {lane}" for lane in range(lanes))
            text = f"shufflevector {wide} {loaded.name}, {wide} poison, <{lanes} x i32> <{mask}>"
        elif value.address.is_regular:
            text = f"load {kind}, {pointer}, align 1"
            text += ", !invariant.load !{}" * value.buffer.is_constant
        else:
            text = (
                f"call {kind} @llvm.masked.gather({pointer}, {_first(lanes, lanes)}, {kind} poison)"
            )
        loaded = self.compute(text, is_pure=value.buffer.is_constant)
        if value.dtype is DType.BOOL:
            return self.compute(f"icmp ne {kind} {loaded.name}, zeroinitializer")
        return loaded

    def store(self, buffer: Buffer, address: Linear, value: Expr) -> None:
        stored, pointer, lanes = self.typed(value), self.pointer(buffer, address), value.lanes
        if not address.is_regular:
            self.line(
                f"call void @llvm.masked.scatter({stored}, {pointer}, {_first(lanes, lanes)})"
            )
        elif whole := self.masked_lanes(value):
            padded = self.shuffle([value], _padded(lanes, whole))
            wide = f"{type_name(value.dtype, whole)} {padded.name}"
            self.line(f"call void @llvm.masked.store({wide}, {pointer}, {_first(lanes, whole)})")
        else:
            self.line(f"store {stored}, {pointer}, align 1")

    def masked_lanes(self, value: Expr) -> int:
        """The lanes of a masked access that replaces several plain ones; else 0."""
        rest = value.lanes % self.target.lanes(value.dtype)
        is_worthwhile = self.target.has_masks and rest.bit_count() > 1
        return 1 << value.lanes.bit_length() if is_worthwhile else 0

    def statements(self, block: Block) -> None:
        for statement in block:
            self.statement(statement)

    def statement(self, statement: Statement) -> None:
        match statement:
            case Let(var, Register() as register):
                self.remember(var, _Value(self.registers[register], self.depth))
            case Let(var, Expr() as value):
                self.remember(var, self.value(value))
            case Assign(register, value):
                self.registers[register] = self.named(value, register.lanes)
            case Store(buffer, address, value):
                self.store(buffer, address, value.cast(_in_memory(value.dtype)))
            case Require(condition, message):
                self.return_unless(self.typed(condition), self.arguments.failures.code(message))
            case When(condition, body):
                with self.region(body, self.named(condition, 1)):
                    self.statements(body)
            case While(condition, body):
                with self.region(body, self.registers[condition], repeats=True) as loop:
                    if statement.is_interruptible:
                        self.poll()
                    self.statements(body)
                    loop.again = self.registers[condition]
            case Serial():
                self.serial(statement)
            case _:
                raise AssertionError(f"{type(statement).__name__} is not ready to print")

    def poll(self) -> None:
        """The word before the regions points to the driver's %Watch."""
        place = self.compute("getelementptr ptr, ptr %regions, i64 -1").name
        watch = self.compute(f"load ptr, ptr {place}").name
        function = self.compute(f"load ptr, ptr {watch}").name
        goes_on = self.compute(f"call i1 {function}(ptr {watch})", is_pure=False).name
        self.return_unless(f"i1 {goes_on}", -1)

    def return_unless(self, condition: str, status: int) -> None:
        holds, fails = self.fresh("holds"), self.fresh("fails")
        self.line(f"br {condition}, label %{holds}, label %{fails}", f"{holds}:")
        self.exits += [f"{fails}:", f"ret i32 {status}"]
        self.block = holds

    def serial(self, statement: Serial) -> None:
        start, stop = self.wide(statement.start).name, self.wide(statement.stop).name
        counter = Register(DType.INT64)
        self.registers[counter] = start
        entered = self.named(statement.start < statement.stop, 1)
        with self.region(statement.body, entered, repeats=True, counter=counter) as loop:
            index = self.wide_indices[statement.index] = _Value(self.registers[counter], self.depth)
            self.remember(statement.index, self.compute(f"trunc i64 {index.name} to i32"))
            self.statements(statement.body)
            following = self.registers[counter] = self.compute(f"add nsw i64 {index.name}, 1").name
            loop.again = self.compute(f"icmp slt i64 {following}, {stop}").name

    @contextmanager
    def region(
        self, body: Block, entered: str, repeats: bool = False, counter: Register | None = None
    ) -> Iterator[_Loop]:
        """A block that runs if `entered` holds, and again while `again` does."""
        assigned = (each.register for each in walk(body) if isinstance(each, Assign))
        changed = [each for each in dict.fromkeys(assigned) if each in self.registers]
        carried = [*changed, counter] if counter else changed
        before, outer_registers = self.block, dict(self.registers)
        head, after = self.fresh("head"), self.fresh("after")
        phis = {register: self.fresh("%r") for register in carried if repeats}
        self.registers |= phis
        self.block, loop = head, _Loop()
        self.scopes.append(_Scope())
        yield loop
        scope = self.scopes.pop()
        for key in scope.known:
            self.values.pop(key, None)

        def merge(name: str, register: Register) -> str:
            old, new = outer_registers[register], self.registers[register]
            kind = type_name(register.dtype, register.lanes)
            return f"{name} = phi {kind} [{old}, %{before}], [{new}, %{self.block}]"

        is_skippable = entered != "1"
        self.line(
            f"br i1 {entered}, label %{head}, label %{after}"
            if is_skippable
            else f"br label %{head}"
        )
        self.line(f"{head}:", *[merge(name, register) for register, name in phis.items()])
        self.line(*scope.lines)
        self.line(
            f"br i1 {loop.again}, label %{head}, label %{after}"
            if repeats
            else f"br label %{after}"
        )
        self.line(f"{after}:")
        results = {
            each: self.fresh("%r") if is_skippable else self.registers[each] for each in changed
        }
        if is_skippable:
            self.line(*[merge(name, register) for register, name in results.items()])
        self.registers, self.block = outer_registers | results, after


@dataclass
class _Loop:
    again: str = "0"


def _padded(lanes: int, width: int) -> list[int]:
    return [*range(lanes), *[-1] * (width - lanes)]


def _first(count: int, lanes: int) -> str:
    """A mask."""
    return f"<{lanes} x i1> <{', '.join(f'i1 {int(lane < count)}' for lane in range(lanes))}>"


def _in_memory(dtype: DType) -> DType:
    return DType.UINT8 if dtype is DType.BOOL else dtype

"""Prints a kernel as a C function."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple, TypeAlias

from ringlet.graph import DType
from ringlet.kernel import primitives as p
from ringlet.kernel.buffers import Buffer, Load
from ringlet.kernel.expr import Apply, Assume, Const, Expr
from ringlet.kernel.lanes import Instruction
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
    expressions,
    subexpressions,
    walk,
)
from ringlet.targets.arguments import Failures, PrintedKernel
from ringlet.targets.c.operations import literal, operation, type_name
from ringlet.targets.c.target import CTarget, Halves

# Takes a buffer, an address in it and the number of lanes, and says where those really lie.
Relocation: TypeAlias = Callable[[Buffer, Linear, int], Linear]

_LONGEST_INLINED = 60
_NAME = re.compile(r"\b[a-z]\d+\b")


class _Line(NamedTuple):
    text: str
    # The variable that it sets, if it does nothing else.
    sets: str = ""


def print_kernel(kernel: Kernel, target: CTarget, relocate: Relocation) -> PrintedKernel:
    """The text is a function's definition, from its parameters on.

    Those are `begin` and `end` if there are several items, and a pointer for each buffer: typed
    for a constant, and to bytes for the rest. A kernel that cannot fail returns nothing.
    """
    return _Printer(target, relocate).kernel(kernel)


class _Printer:
    def __init__(self, target: CTarget, relocate: Relocation) -> None:
        self.target, self.relocate = target, relocate
        self.lines: list[_Line] = []
        self.depth = 1
        self.numbers = count()
        self.uses: Counter[Expr] = Counter()
        self.texts: dict[Expr, str] = {}
        self.registers: dict[Register, str] = {}
        self.buffers: dict[Buffer, str] = {}
        self.failures = Failures()

    def kernel(self, kernel: Kernel) -> PrintedKernel:
        self.texts |= {kernel.begin: "begin", kernel.end: "end"}
        self.count_uses(value for each in walk(kernel.body) for value in expressions(each))
        self.statements(kernel.body)
        if self.failures:
            self.line("return 0;")
        body = "".join(_needed(self.lines))
        names = set(_NAME.findall(body))
        buffers = {buffer: name for buffer, name in self.buffers.items() if name in names}
        parameters = ["int32_t begin", "int32_t end"] if kernel.items > 1 else []
        for buffer, name in buffers.items():
            pointee = f"const {type_name(buffer.dtype)}" if buffer.is_constant else "uint8_t"
            parameters.append(f"{pointee} *{name}")
        text = f"({', '.join(parameters) or 'void'})\n{{\n{body}}}\n"
        return PrintedKernel(text, list(buffers), self.failures)

    def count_uses(self, roots: Iterable[Expr]) -> None:
        roots = list(roots)
        values = list(subexpressions(roots, self.uses))
        self.uses.update([*roots, *[operand for value in values for operand in value.operands]])

    def line(self, text: str, sets: str = "") -> None:
        self.lines.append(_Line(f"{'    ' * self.depth}{text}\n", sets))

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        outer = dict(self.texts)
        self.line(f"{opening} {{")
        self.depth += 1
        yield
        self.depth -= 1
        self.line("}")
        self.texts = outer

    def type_of(self, value: Expr | Register) -> str:
        if value.lanes > 1:
            return self.target.vector_type(value.dtype, value.lanes)
        return type_name(value.dtype)

    def define(self, value: Expr, text: str) -> str:
        name = self.texts[value] = f"v{next(self.numbers)}"
        self.line(f"const {self.type_of(value)} {name} = {text};", name)
        return name

    def text(self, root: Expr) -> str:
        """Values that are used once are written where they are used."""
        for value in subexpressions([root], self.texts):
            if value not in self.texts and (value is root or not isinstance(value, Halves)):
                text = self.texts[value] = self.evaluate(value)
                is_shared = self.uses[value] > 1 and not isinstance(value, Const)
                if (is_shared and not text.isalnum()) or len(text) > _LONGEST_INLINED:
                    self.define(value, text)
        return self.texts[root]

    def operand(self, value: Expr) -> str:
        text = self.text(value)
        return text if re.fullmatch(r"[\w.]+(\([^()]*\)|\[[^][]*\])?", text) else f"({text})"

    def name(self, value: Expr) -> str:
        text = self.text(value)
        is_simple = text.isalnum() or isinstance(value, Const)
        return self.operand(value) if is_simple else self.define(value, text)

    def evaluate(self, value: Expr) -> str:
        if (expansion := self.target.expand(value)) is not None:
            self.count_uses([expansion])
            return self.text(expansion)
        match value:
            case Assume():
                return self.text(value.operands[0])
            case Load():
                return self.load(value)
            case Instruction():
                return f"{value.name}({', '.join(map(self.text, value.operands))})"
            case _ if any(each.lanes > 1 for each in (value, *value.operands)):
                return self.target.vector_operation(value, list(map(self.text, value.operands)))
            case Const():
                return literal(value.value.item(), value.dtype)
            case Apply():
                repeats = value.primitive in (p.MINIMUM, p.MAXIMUM)
                operands = map(self.name if repeats else self.operand, value.operands)
                return operation(value, list(operands))
        raise AssertionError("a value is used outside the block that computes it")

    def place(self, buffer: Buffer, address: Linear, lanes: int) -> tuple[str, str]:
        """The buffer's pointer, and an index from it."""
        if buffer not in self.buffers:
            self.buffers[buffer] = f"{'c' if buffer.is_constant else 'a'}{len(self.buffers)}"
        address = self.relocate(buffer, address, lanes)
        unit = 1 if buffer.is_constant else buffer.dtype.numpy.itemsize
        terms = [
            self.operand(term) + (f" * {factor * unit}" if factor * unit != 1 else "")
            for term, factor in address.terms.items()
        ]
        if address.offset or not terms:
            terms.append(str(int(address.offset) * unit))
        return self.buffers[buffer], " + ".join(terms).replace("+ -", "- ")

    def load(self, value: Load) -> str:
        buffer, dtype = value.buffer, value.dtype
        pointer, index = self.place(buffer, value.address, value.lanes)
        element = f"{pointer}[{index}]"
        if value.lanes > 1:
            return self.target.vector_load(value, f"&{element}")
        if dtype is DType.BOOL:
            return f"{element} != 0"
        if buffer.is_constant or dtype is DType.UINT8:
            return element
        return f"(int8_t){element}" if dtype is DType.INT8 else f"rl_load_{dtype}(&{element})"

    def store(self, buffer: Buffer, address: Linear, value: Expr) -> str:
        stored = self.operand(value)
        pointer, index = self.place(buffer, address, value.lanes)
        element = f"{pointer}[{index}]"
        if value.lanes > 1:
            return self.target.vector_store(Store(buffer, address, value), f"&{element}", stored)
        if value.dtype.bits == 8:
            return f"{element} = (uint8_t){stored}"
        return f"rl_store_{value.dtype}(&{element}, {stored})"

    def statements(self, block: Block) -> None:
        for statement in block:
            self.statement(statement)

    def statement(self, statement: Statement) -> None:
        match statement:
            case Let(var, Register() as register):
                self.define(var, self.registers[register])
            case Let(var, Expr() as value):
                self.texts[var] = self.name(value)
            case Assign(register, value, declares):
                text = self.text(value)
                if declares:
                    self.registers[register] = f"r{next(self.numbers)}"
                name = self.registers[register]
                self.line(f"{f'{self.type_of(register)} ' * declares}{name} = {text};", name)
            case Store(buffer, address, value):
                self.line(f"{self.store(buffer, address, value)};")
            case Require(condition, message):
                code = self.failures.code(message)
                self.line(f"if (!{self.operand(condition)}) return {code};")
            case When(condition, body):
                with self.block(f"if ({self.name(condition)})"):
                    self.statements(body)
            case While(condition, body):
                with self.block(f"while ({self.registers[condition]})"):
                    self.statements(body)
            case Serial(index, start, stop, body):
                first, limit, i = self.text(start), self.name(stop), f"i{next(self.numbers)}"
                with self.block(f"for (int32_t {i} = {first}; {i} < {limit}; ++{i})"):
                    self.texts[index] = i
                    self.statements(body)
            case _:
                raise AssertionError(f"{type(statement).__name__} is not ready to print")


def _needed(lines: list[_Line]) -> Iterator[str]:
    """Leaves out the variables that nothing reads, of which compilers would warn."""
    sources: defaultdict[str, list[str]] = defaultdict(list)
    for line in lines:
        sources[line.sets] += _NAME.findall(line.text)
    needed, pending = set(), [""]
    while pending:
        if (name := pending.pop()) not in needed:
            needed.add(name)
            pending += sources[name]
    return (line.text for line in lines if line.sets in needed)

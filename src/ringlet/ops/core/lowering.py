"""What an operator may ask of the compiler while it writes its code."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

from ringlet.graph import Graph, Tensor
from ringlet.kernel import Convolution, View


class Lowering(Protocol):
    def view(self, tensor: Tensor) -> View: ...

    def convolve(self, convolution: Convolution) -> None:
        """Writes the tiled code for it. Not inside a parallel loop."""

    def call(self, graph: Graph, inputs: Sequence[View], outputs: Sequence[View]) -> None:
        """Writes a subgraph's code in place. Outputs may share only `overwritable_input`s."""


_current: ContextVar[Lowering] = ContextVar("lowering")


def lowering() -> Lowering:
    return _current.get()


@contextmanager
def lowering_with(compiler: Lowering) -> Iterator[None]:
    token = _current.set(compiler)
    try:
        yield
    finally:
        _current.reset(token)

"""What the verifier reports."""

from dataclasses import dataclass
from enum import StrEnum

from ringlet.display import Displayed
from ringlet.text import printable, quoted


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"


@dataclass(frozen=True, repr=False)
class Diagnostic(Displayed):
    """One fault, with a stable code, its place in the model and a remedy."""

    severity: Severity
    code: str
    message: str
    help: str = ""
    subgraph: int | None = None
    operator: int | None = None
    operator_name: str | None = None
    tensor: str | None = None

    @property
    def place(self) -> str:
        parts = []
        if self.subgraph is not None:
            parts.append(f"subgraph {self.subgraph}")
        if self.operator is not None:
            parts.append(f"operator {self.operator} ({printable(self.operator_name or '')})")
        if self.tensor is not None:
            parts.append(f"tensor {quoted(self.tensor)}")
        return ", ".join(parts) or "model"

    def __repr__(self) -> str:
        return f"<{self.severity}[{self.code}] {self.place}: {printable(self.message)}>"

    def __str__(self) -> str:
        text = f"{self.severity}[{self.code}] {self.place}\n  {self.message}"
        return f"{text}\n  help: {self.help}" if self.help else text

"""What is wrong with one use of an operator."""

from ringlet.diagnostics import Severity
from ringlet.graph import Tensor

EXPORT_AGAIN = "export the model again"
QUANTIZE_AGAIN = "quantize the float model again"


class Fault(Exception):  # noqa: N818 - it is yielded as often as raised, and may be a warning
    """The verifier adds the operator's place and makes a Diagnostic of it."""

    def __init__(
        self,
        code: str,
        message: str,
        help: str = "",
        tensor: Tensor | None = None,
        severity: Severity = Severity.ERROR,
    ) -> None:
        super().__init__(message)
        self.code, self.message, self.help = code, message, help
        self.tensor, self.severity = tensor, severity

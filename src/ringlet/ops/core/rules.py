"""How an operator is quantized and where else it runs, stated as data."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from ringlet.graph import DType

# The names of the other runtimes, as targets of the verifier.
LITERT, MICRO = "tflite", "tflite-micro"
EVERY_TYPE = "float32 int8 uint8 int16 int32 int64 bool"


class Scales(Enum):
    """How the parameters of an operator's data operands are related."""

    FREE = "each operand has its own"
    KEPT = "outputs take the input's, in every scheme"
    SHARED = "equal in TFLite's schemes; ONE's models may rescale"
    JOINED = "inputs take the output's; equal in TFLite's schemes"
    WHOLE = "the output's scale is a whole number"

    @property
    def are_tied(self) -> bool:
        return self in (Scales.KEPT, Scales.SHARED, Scales.JOINED)


@dataclass(frozen=True)
class Fixed:
    """The output's scale and zero point in each scheme; None where it is calibrated."""

    int8: tuple[float, int] | None = None
    int16x8: tuple[float, int] | None = None
    uint8: tuple[float, int] | None = None
    int16: tuple[float, int] | None = None

    def assumed_by_tflite(self, dtype: DType) -> tuple[float, int] | None:
        """Its uint8 kernels cover the same real values as its int8 ones."""
        if dtype is DType.UINT8:
            return self.int8 and (self.int8[0], self.int8[1] + 128)
        return self.int8 if dtype is DType.INT8 else self.int16x8


@dataclass(frozen=True)
class Runtimes:
    """The types of data operand that other runtimes compute, as names with spaces between.

    A narrow integer type is listed only if that runtime honours its scale.
    """

    litert: str = ""
    micro: str = ""
    # The types for which LiteRT honours unequal parameters, although `scales` ties them.
    litert_rescales: str = ""

    def accepts(self, target: str, dtype: DType) -> bool:
        return dtype in (self.micro if target == MICRO else self.litert).split()


@dataclass(frozen=True)
class AxisRoles:
    """The operands and options, by name, that must follow when the data's axes are reordered."""

    # Those that name axes, that have an entry for each axis, and that have a bit for each.
    axes: tuple[str, ...] = ()
    lists: tuple[str, ...] = ()
    masks: tuple[str, ...] = ()
    # The axes of the input that the outputs lack.
    dropped: tuple[int, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return self.axes + self.lists + self.masks

"""The element types that an operand accepts."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from ringlet.graph import DType
from ringlet.text import one_of


@dataclass(frozen=True)
class Types:
    plain: tuple[DType, ...] = ()
    # These need a scale and a zero point, unless they are also plain.
    quantized: tuple[DType, ...] = ()

    def __or__(self, other: Types) -> Types:
        return Types(
            tuple(dict.fromkeys(self.plain + other.plain)),
            tuple(dict.fromkeys(self.quantized + other.quantized)),
        )

    def __contains__(self, dtype: DType) -> bool:
        return dtype in self.plain or dtype in self.quantized

    @property
    def widens_halves(self) -> bool:
        """float16 may stand wherever float32 may. Unless it is listed, code sees it as float32."""
        return DType.FLOAT32 in self.plain and DType.FLOAT16 not in self.plain

    def __str__(self) -> str:
        only_quantized = [
            f"quantized {dtype}" for dtype in self.quantized if dtype not in self.plain
        ]
        return one_of([*self.plain, *only_quantized])


def plain(*dtypes: DType) -> Types:
    return Types(plain=dtypes)


def quantized(*dtypes: DType) -> Types:
    return Types(quantized=dtypes)


FLOAT = plain(DType.FLOAT32)
BOOL = plain(DType.BOOL)
INT32 = plain(DType.INT32)
INDICES = plain(DType.INT32, DType.INT64)
QUANTIZED = quantized(DType.INT8, DType.UINT8, DType.INT16)
# Real numbers, in either form.
REAL = FLOAT | QUANTIZED
# For operators that only move elements.
ANY = (
    REAL
    | INDICES
    | BOOL
    | plain(DType.INT8, DType.UINT8, DType.INT16, DType.UINT16, DType.UINT32, DType.UINT64)
    | plain(DType.FLOAT16, DType.FLOAT64, DType.COMPLEX64)
)


@cache
def machine_type(dtype: DType) -> DType:
    """The type that kernels see. A complex number is its bits, the real part in the low half."""
    return DType.UINT64 if dtype is DType.COMPLEX64 else DType(dtype.numpy.name)

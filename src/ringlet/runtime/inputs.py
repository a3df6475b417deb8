"""Turns the arguments of a call into arrays that fit a model's inputs, or says why not."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ringlet.errors import DataError
from ringlet.graph import Array, DType, Port, Shape
from ringlet.runtime.arrays import dense
from ringlet.text import counted, quoted, suggestion

OPEN = -1


def sample_arrays(ports: list[Port], given: Sequence[Any], named: Mapping[str, Any]) -> list[Array]:
    arrays = list(map(_typed, _in_order(ports, given, named), ports))
    for array, port in zip(arrays, ports, strict=True):
        if not _fits(array.shape, port.shape_signature):
            raise _wrong_shape(array.shape, port)
    return arrays


def batch_arrays(ports: list[Port], given: Any) -> list[Array]:
    """Each has a leading axis of samples, which may stand for a batch axis of 1."""
    if not ports:
        raise DataError("the model has no inputs, so it takes no samples; use run instead")
    values = given if isinstance(given, list | tuple) else [given]
    arrays = []
    for value, port in zip(_in_order(ports, values, {}), ports, strict=True):
        array = _typed(value, port)
        if not array.ndim or not _fits(array.shape[1:], port.shape_signature):
            if not array.ndim or not _fits((1, *array.shape[1:]), port.shape_signature):
                raise DataError(
                    f"input {quoted(port.name)} has shape {list(array.shape)}; "
                    f"expected an axis of samples, and then {list(port.shape_signature)}"
                )
            array = array[:, np.newaxis]
        arrays.append(array)
    if len(counts := {len(array) for array in arrays}) > 1:
        raise DataError(f"the inputs hold {sorted(counts)} samples; give each input as many")
    return arrays


def position_of(name: object, ports: Sequence[Port]) -> int | None:
    """A signature's name comes before another input's tensor name."""
    for names in ([port.name for port in ports], [port.tensor_name for port in ports]):
        if isinstance(name, str) and name in names:
            return names.index(name)
    return None


def describe(ports: Sequence[Port]) -> str:
    forms = (f"{quoted(port.name)} {port.dtype}{list(port.shape_signature)}" for port in ports)
    return ", ".join(forms) or "none"


def what_it_takes(ports: Sequence[Port], given: object) -> str:
    """For an error about the name that was given."""
    is_unknown = position_of(given, ports) is None
    hint = is_unknown and suggestion(str(given), [port.name for port in ports])
    return f"the model takes {describe(ports)}" + (f"; {hint}" if hint else "")


def _in_order(ports: list[Port], given: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
    if len(given) == 1 and not named and isinstance(given[0], Mapping):
        named, given = given[0], []
    if len(given) + len(named) != len(ports):
        found = counted(len(given) + len(named), "input")
        raise DataError(f"got {found}, but the model takes {len(ports)}: {describe(ports)}")
    values = dict(enumerate(given))
    for name, value in named.items():
        position = position_of(name, ports)
        if position is None or position in values:
            fault = "names no input" if position is None else "is given twice"
            raise DataError(f"{quoted(str(name))} {fault}; {what_it_takes(ports, name)}")
        values[position] = value
    return [values[position] for position in range(len(ports))]


def _fits(shape: Shape, pattern: Shape) -> bool:
    return shape == pattern or (
        len(shape) == len(pattern)
        and all(wanted in (size, OPEN) for size, wanted in zip(shape, pattern, strict=True))
    )


def _wrong_shape(shape: Shape, port: Port) -> DataError:
    wanted = port.shape_signature
    if _fits((1, *shape), wanted):
        remedy = "add the batch axis, as in x[None]"
    elif _fits(shape[1:], wanted) or _fits((1, *shape[1:]), wanted):
        remedy = "give many samples to predict or run_batch"
    else:
        remedy = "give an array of that shape, or compile with shapes= for another"
    return DataError(
        f"input {quoted(port.name)} has shape {list(shape)}; expected {list(wanted)}: {remedy}"
    )


def _typed(value: Any, port: Port) -> Array:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise DataError(f"input {quoted(port.name)} is no rectangular array ({error})") from None
    wanted = port.dtype.numpy
    if array.dtype != wanted:
        array = _converted(array, port, has_own_type=hasattr(value, "dtype"))
    array = dense(array)
    # Equal types may be different objects, and the gateway compares addresses.
    return array if array.dtype is wanted else array.view(wanted)


def _converted(array: Array, port: Port, has_own_type: bool) -> Array:
    """Only where no one could have meant anything else."""
    dtype, found = port.dtype, array.dtype
    if has_own_type:
        # Codes of another type have another scale, or are no codes at all.
        is_harmless = found.name == dtype.numpy.name or (
            port.quant is None and {found.kind, dtype.numpy.kind} in ({"f"}, {"c"}, *_INTEGERS)
        )
    else:
        is_harmless = found.kind in _PYTHON_NUMBERS[dtype.numpy.kind] or not array.size
    if not is_harmless:
        remedy = "convert it with astype"
        if port.quant is not None:
            remedy = f"run takes codes ({port.quant}), and predict takes real values"
        raise DataError(f"input {quoted(port.name)} has type {found}; expected {dtype}: {remedy}")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype.numpy)
    is_exact = dtype.is_integer or dtype is DType.BOOL
    lost = converted != array if is_exact else np.isinf(converted) & np.isfinite(array)
    if lost.any():
        raise DataError(
            f"input {quoted(port.name)} holds {array[lost][0]}, which is no {dtype}; check it"
        )
    return converted


# By NumPy's letters for kinds of number.
_INTEGERS = ({"i"}, {"u"}, {"i", "u"})
_PYTHON_NUMBERS = {"b": "b", "i": "iu", "u": "iu", "f": "iuf", "c": "iufc"}

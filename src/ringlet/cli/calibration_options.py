"""The options that say how ranges are found, for `quantize` and `calibrate`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated, Any

from ringlet.cli.flags import flag, flag_group
from ringlet.cli.options import Shapes, input_shapes
from ringlet.errors import OptionError

_METHODS = ("minmax", "percentile", "moving_average")

Data = Annotated[
    list[str] | None,
    flag(
        "--data",
        "-d",
        metavar="PATH",
        help="Calibration samples: a file or a folder. For several signatures, repeat it as "
        "SIGNATURE=PATH.",
    ),
]
TestData = Annotated[
    list[str] | None,
    flag(metavar="PATH", help="Measure the error on these samples. Also as SIGNATURE=PATH."),
]


def data_sets(flag: str, texts: list[str] | None) -> Path | dict[str, Path] | None:
    """One for the whole model, or one for each signature."""
    if not texts:
        return None
    if len(texts) == 1 and ("=" not in texts[0] or os.path.lexists(texts[0])):
        return Path(texts[0])
    pairs = [text.partition("=") for text in texts]
    named = {name: Path(path) for name, _, path in pairs if name and path}
    if len(named) < len(texts):
        raise OptionError(f"give {flag} once, or once for each signature as SIGNATURE=PATH")
    return named


def paths_of(*data: Path | dict[str, Path] | None) -> list[Path | None]:
    return [path for each in data for path in (each.values() if isinstance(each, dict) else [each])]


@flag_group("calibration", "Calibration")
def calibrates(
    method: Annotated[
        str | None,
        flag(metavar="NAME", help="minmax, percentile or moving_average.", offers=_METHODS),
    ] = None,
    min_percentile: Annotated[
        float | None, flag(metavar="P", help="Of the samples' minima. [default: 1]")
    ] = None,
    max_percentile: Annotated[
        float | None, flag(metavar="P", help="Of the samples' maxima. [default: 99]")
    ] = None,
    moving_average_batch: Annotated[
        int | None, flag(metavar="N", help="Samples in a batch. [default: 16]")
    ] = None,
    moving_average_constant: Annotated[
        float | None, flag(metavar="C", help="The weight of each new batch. [default: 0.1]")
    ] = None,
    mask_value: Annotated[
        float | None, flag(metavar="X", help="What replaces a huge attention mask.")
    ] = None,
    keep_state: Annotated[
        bool, flag("--keep-state", help="Do not reset the model's state between samples.")
    ] = False,
    batch: Annotated[int | None, flag(metavar="N", help="Fix an open batch. [default: 1]")] = None,
    shape: Shapes = None,
    threads: Annotated[
        int | None, flag(metavar="N", help="Threads for calibration. [default: all cores]")
    ] = None,
) -> dict[str, Any]:
    """The options that were given, as `ringlet.quantize` takes them."""
    options = {
        "method": method,
        "min_percentile": min_percentile,
        "max_percentile": max_percentile,
        "moving_average_batch": moving_average_batch,
        "moving_average_constant": moving_average_constant,
        "mask_value": mask_value,
        "keep_state": keep_state or None,
        "batch": batch,
        "input_shapes": input_shapes(shape) or None,
        "threads": threads,
    }
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        for tuned in ("percentile", "moving_average"):
            if tuned in name and method != tuned:
                raise OptionError(f"--{name.replace('_', '-')} needs --method {tuned}; add that")
    return given

"""`ringlet calibrate`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from ringlet.cli import offers, options
from ringlet.cli.calibration_options import Data, calibrates, data_sets, paths_of
from ringlet.cli.data_options import reads_data
from ringlet.cli.flags import flag
from ringlet.cli.outputs import check_output
from ringlet.cli.saving import save_ranges
from ringlet.errors import OptionError

if TYPE_CHECKING:
    from ringlet.data import DataOptions


@reads_data
@calibrates
def command(
    model: options.ModelPath,
    output: options.RangesOutput,
    data: Data = None,
    dtype: Annotated[
        str | None,
        flag(
            metavar="TYPE",
            help="The scheme that the ranges are for. [default: int8]",
            offers=offers.SCHEMES,
        ),
    ] = None,
    json: options.Json = False,
    *,
    calibration: dict[str, Any],
    reading: DataOptions,
) -> None:
    """Save the range of every tensor, to merge, edit or reuse.

    \b
    Examples:
      ringlet calibrate net.tflite --data day.npy -o day.json
      ringlet quantize net.tflite --ranges day.json --ranges night.json -o net.int8.tflite
    """
    from ringlet import calibrate
    from ringlet.report.terminal import progress

    if (samples := data_sets("--data", data)) is None:
        raise OptionError("ranges come from samples; give --data")
    check_output(output, (".json",), model, *paths_of(samples))
    with progress() as bar:
        ranges = calibrate(
            model, samples, dtype=dtype, data_options=reading, progress=bar, **calibration
        )
    save_ranges(ranges, output, json)

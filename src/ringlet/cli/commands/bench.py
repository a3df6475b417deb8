"""`ringlet bench`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from ringlet.cli import options
from ringlet.cli.data_options import reads_data
from ringlet.cli.flags import flag

if TYPE_CHECKING:
    from ringlet.data import DataOptions


@reads_data
def command(
    model: options.ModelPath,
    threads: options.Threads = 1,
    isa: options.Isa = None,
    device: options.Device = "cpu",
    half: options.Half = False,
    core: options.Core = None,
    ram: options.Ram = None,
    seconds: Annotated[float, flag(metavar="S", help="How long to measure. [default: 1]")] = 1.0,
    runs: Annotated[int | None, flag(metavar="N", help="Measure N runs instead.")] = None,
    signature: options.Signature = None,
    shape: options.Shapes = None,
    brief: Annotated[bool, flag("--brief", help="Leave out the table of layers.")] = False,
    json: options.Json = False,
    data: Annotated[
        Path | None,
        flag("--data", "-d", metavar="PATH", help="Time its first sample, not random values."),
    ] = None,
    *,
    reading: DataOptions,
) -> None:
    """Time a model on this machine, in total and per layer.

    \b
    Examples:
      ringlet bench net.int8.tflite
      ringlet bench net.int8.tflite --threads 4 --isa avx2 --brief
      ringlet bench net.int8.tflite --target cortex-m4
      ringlet bench net.tflite --device opencl --half
    """
    from ringlet import benchmark, compile
    from ringlet.report.terminal import show, show_json
    from ringlet.report.timing import timing_lines

    shapes = options.input_shapes(shape)
    options.check_core(core, ram, threads, isa, device, half)
    if core is not None:
        from ringlet.micro import Device
        from ringlet.report.firmware import measurement_lines

        board = Device(model, core, ram=ram, signature=signature, shapes=shapes)
        measured = board.measure(data, reading)
        if json:
            show_json(measured)
        else:
            show(*measurement_lines(measured, str(model), with_layers=not brief))
        return
    engine = compile(model, threads, device, isa, signature, shapes, half=half)
    timing = benchmark(engine, data, reading, seconds=seconds, runs=runs)
    if json:
        show_json(timing)
    else:
        show(*timing_lines(timing, str(model), with_layers=not brief))

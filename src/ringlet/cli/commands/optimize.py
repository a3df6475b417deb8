"""`ringlet optimize`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from ringlet.cli import offers, options
from ringlet.cli.calibration_options import data_sets, paths_of
from ringlet.cli.data_options import reads_data
from ringlet.cli.flags import flag
from ringlet.cli.outputs import MODEL_SUFFIXES, check_output

if TYPE_CHECKING:
    from ringlet.data import DataOptions


@reads_data
def command(
    model: options.ModelPath,
    output: options.ModelOutput,
    enable: Annotated[
        list[str] | None,
        flag(metavar="REWRITE", offers=offers.rewrites, help="Also apply this one. Repeatable."),
    ] = None,
    disable: Annotated[
        list[str] | None,
        flag(metavar="REWRITE", offers=offers.rewrites, help="Leave this one out."),
    ] = None,
    only: Annotated[
        list[str] | None, flag(metavar="REWRITE", offers=offers.rewrites, help="Apply no others.")
    ] = None,
    batch: Annotated[int | None, flag(metavar="N", help="Fix an open batch.")] = None,
    shape: options.Shapes = None,
    nhwc: Annotated[
        str | None, flag(metavar="inputs|outputs|both", help="Turn these from NCHW into NHWC.")
    ] = None,
    data: Annotated[
        list[str] | None,
        flag("--data", "-d", metavar="PATH", help="Check on these samples, not on random values."),
    ] = None,
    no_check: Annotated[bool, flag("--no-check", help="Do not compare the results.")] = False,
    json: options.Json = False,
    *,
    reading: DataOptions,
) -> None:
    """Fold, fuse and remove operators.

    The results are compared before and after.

    \b
    Examples:
      ringlet optimize net.tflite -o net.opt.tflite
      ringlet optimize net.circle --nhwc inputs --shape x=1,3,96,96 -o net.opt.circle
      ringlet optimize net.fp16.tflite --enable unpack_weights -o net.opt.tflite
    """
    from dataclasses import asdict

    from ringlet import optimize_with_report
    from ringlet.report.optimization import optimization_lines
    from ringlet.report.terminal import show, show_json
    from ringlet.storage import format_of

    samples = data_sets("--data", data)
    check_output(output, MODEL_SUFFIXES, model, *paths_of(samples))
    result = optimize_with_report(
        model,
        samples,
        format=format_of(output),
        only=only or None,
        enable=enable or (),
        disable=disable or (),
        batch=batch,
        input_shapes=options.input_shapes(shape),
        nhwc=nhwc,
        check=not no_check,
        data_options=reading,
    )
    result.model.save(output)
    if json:
        show_json({"output": str(output), **asdict(result.report)})
    else:
        show(*optimization_lines(result.report, str(output)))

"""`ringlet compare`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from ringlet.cli import options
from ringlet.cli.data_options import reads_data
from ringlet.cli.flags import argument, flag
from ringlet.cli.outputs import check_output
from ringlet.errors import OptionError

if TYPE_CHECKING:
    from ringlet.data import DataOptions


@reads_data
def command(
    reference: Annotated[Path, argument("FLOAT", "The source.")],
    quantized: Annotated[Path, argument("QUANTIZED", "From any quantizer.")],
    data: Annotated[
        Path | None, flag("--data", "-d", metavar="PATH", help="The samples: a file or a folder.")
    ] = None,
    labels: Annotated[
        Path | None, flag(metavar="FILE", help="Class numbers, as .npy or one on each line.")
    ] = None,
    html: Annotated[
        Path | None,
        flag(metavar="FILE", help="Also write a page with charts, and time the layers."),
    ] = None,
    signature: options.Signature = None,
    shape: options.Shapes = None,
    keep_state: Annotated[
        bool, flag("--keep-state", help="Do not reset the models' state between samples.")
    ] = False,
    brief: Annotated[bool, flag("--brief", help="Leave out the table of layers.")] = False,
    json: options.Json = False,
    *,
    reading: DataOptions,
) -> None:
    """Show where the error comes from, and what to do.

    Both models run on the same samples, the quantized one on the real integer kernels.
    Given a model and a .npz file of a device's tensors, it names the first layer that differs.

    \b
    Examples:
      ringlet compare net.tflite net.int8.tflite --data test.npz
      ringlet compare net.tflite net.int8.tflite --data photos/ --std 255 --html report.html
      ringlet compare net.int8.tflite device.npz
    """
    from ringlet import compare
    from ringlet.files import replacing
    from ringlet.report.comparison import comparison_lines
    from ringlet.report.terminal import progress, show, show_json, size, wrote

    if quantized.suffix.lower() == ".npz":
        if data or labels or html or shape or keep_state:
            raise OptionError("a device's tensors hold their own inputs; give only the two files")
        _compare_tensors(reference, quantized, signature, json)
        return
    if data is None:
        raise OptionError("comparing needs samples; give them with --data")
    check_output(html, (".html", ".htm"), reference, quantized, data, labels)
    with progress() as bar:
        comparison = compare(
            reference,
            quantized,
            data,
            labels,
            signature=signature,
            input_shapes=options.input_shapes(shape),
            keep_state=keep_state or None,
            data_options=reading,
            timed=html is not None,
            progress=bar,
        )
    if html:
        from ringlet import comparison_page

        with replacing(html) as file:
            file.write(comparison_page(comparison, reference.name, quantized.name).encode())
    if json:
        show_json(comparison)
        return
    show(*comparison_lines(comparison, with_layers=not brief))
    if html:
        show(wrote(str(html), size(html.stat().st_size)))


def _compare_tensors(model: Path, dump: Path, signature: str | None, json: bool) -> None:
    from ringlet import compare_tensors
    from ringlet.report.comparison import difference_lines
    from ringlet.report.terminal import show, show_json

    differences = compare_tensors(model, dump, signature)
    if json:
        show_json({"tensors": differences})
    else:
        show(*difference_lines(differences))
    if any(each.differing for each in differences):
        raise SystemExit(1)

"""Arguments and options that several commands have."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from ringlet.cli import offers
from ringlet.cli.flags import argument, flag
from ringlet.errors import OptionError

if TYPE_CHECKING:
    from ringlet.layer_settings import LayerSettings


ModelPath = Annotated[Path, argument("MODEL", "A .tflite or .circle file, or an nnpackage.")]
ModelOutput = Annotated[
    Path, flag("--output", "-o", metavar="FILE", help="The model to write: .tflite or .circle.")
]
RangesOutput = Annotated[
    Path, flag("--output", "-o", metavar="FILE", help="The ranges to write: .json.")
]
Json = Annotated[bool, flag("--json", help="Print the report as JSON.")]

Dtype = Annotated[
    str | None, flag(metavar="TYPE", help="int8, int16x8, uint8 or int16.", offers=offers.SCHEMES)
]
Granularity = Annotated[
    str | None, flag(metavar="channel|layer", help="What has a weight scale of its own.")
]
Config = Annotated[
    Path | None,
    flag(
        "--config", "--quant-config", metavar="JSON", help="Layer settings, as ONE's quant_config."
    ),
]
Layers = Annotated[
    list[str] | None,
    flag(
        "--layer",
        metavar="LAYERS=TYPE",
        help="Another type for a name, a 'pattern*' or an op:OPERATOR, as in op:SOFTMAX=int16x8 "
        "or fc1=uint8/layer. Repeatable.",
    ),
]
InputType = Annotated[
    str | None,
    flag(
        metavar="TYPES",
        help="float32, int8, uint8 or int16; or one for each input.",
        offers=offers.PORT_TYPES,
    ),
]
OutputType = Annotated[
    str | None, flag(metavar="TYPES", help="The same for the outputs.", offers=offers.PORT_TYPES)
]

Threads = Annotated[int, flag(metavar="N", help="Threads that share an inference. [default: 1]")]
Isa = Annotated[
    str | None,
    flag(metavar="NAME", help="Force a lower instruction set, such as avx2.", offers=offers.isas),
]
Core = Annotated[
    str | None,
    flag(
        "--target",
        metavar="CORE",
        help="Use an emulated cortex-m4 or cortex-m55 instead.",
        offers=offers.CORES,
    ),
]
Ram = Annotated[int | None, flag(metavar="BYTES", help="The most RAM for an exported model.")]
Device = Annotated[
    str,
    flag(
        metavar="NAME",
        help="cpu, opencl, or one of `ringlet devices`. [default: cpu]",
        offers=("cpu", "opencl"),
    ),
]
Half = Annotated[bool, flag("--half", help="With OpenCL, keep floats in half precision.")]
Layout = Annotated[
    str | None, flag(metavar="nchw|nhwc", help="That of your images, whichever the model has.")
]
Signature = Annotated[
    str | None, flag(metavar="NAME", help="The entry point to use.", offers=offers.signatures)
]
Shapes = Annotated[
    list[str] | None,
    flag(
        "--shape", metavar="INPUT=SIZES", help="Fix an open shape, as in x=1,96,96,3. Repeatable."
    ),
]


def check_core(
    core: str | None,
    ram: int | None,
    threads: int,
    isa: str | None,
    device: str,
    half: bool,
    layout: str | None = None,
) -> None:
    if core is None and ram is not None:
        raise OptionError("--ram is for an emulated core; add --target, or leave it out")
    if core is not None and (threads != 1 or isa):
        raise OptionError("--threads and --isa are for this machine; leave them out with --target")
    if core is not None and (device != "cpu" or half or layout):
        raise OptionError("--device, --half and --layout do not go with --target; leave them out")


def assignments(flag: str, texts: Iterable[str] | None, example: str) -> list[tuple[str, str]]:
    """Splits at the last `=`, since names from a model may hold one."""
    pairs = []
    for text in texts or ():
        name, _, value = text.rpartition("=")
        if not (name and value):
            raise OptionError(f"{flag} is {text!r}; write it as in {example}")
        pairs.append((name, value))
    return pairs


def numbers(flag: str, text: str, kind: type[int] | type[float]) -> list[Any]:
    try:
        return [kind(part) for part in text.split(",")]
    except ValueError:
        noun = "whole numbers" if kind is int else "numbers"
        raise OptionError(f"{flag} holds {text!r}; give {noun} with commas between") from None


def input_shapes(texts: list[str] | None) -> dict[str, list[int]]:
    pairs = assignments("--shape", texts, "x=1,96,96,3")
    return {name: numbers("--shape", sizes, int) for name, sizes in pairs}


def layer_settings(config: Path | None, texts: list[str] | None) -> LayerSettings:
    """Those on the command line prevail over the file's."""
    from dataclasses import replace

    from ringlet.layer_settings import LayerSetting, LayerSettings

    settings = LayerSettings.of(config)
    layers = list(settings.layers)
    for chosen, precision in assignments("--layer", texts, "op:SOFTMAX=int16x8"):
        dtype, _, granularity = precision.partition("/")
        key = "pattern" if set(chosen) & set("*?") else "name"
        fields: dict[str, Any] = {"operator": chosen[3:]} if chosen[:3] == "op:" else {key: chosen}
        fields["weights" if dtype == "int4" else "dtype"] = dtype or None
        layers.append(LayerSetting(**fields, granularity=granularity or None))
    return replace(settings, layers=layers)

"""The options that say how data is read, for every command that reads some."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from ringlet.cli.flags import flag, flag_group
from ringlet.cli.options import numbers

if TYPE_CHECKING:
    from ringlet.data import DataOptions

_FORMATS = ("npy", "npz", "hdf5", "csv", "list", "directory", "binary")
_FILTERS = ("bilinear", "nearest", "bicubic", "lanczos", "box")


@flag_group("reading", "Reading data")
def reads_data(
    data_format: Annotated[
        str | None,
        flag(
            metavar="FORMAT",
            help="npy, npz, hdf5, csv, list, directory or binary.",
            offers=_FORMATS,
        ),
    ] = None,
    limit: Annotated[int | None, flag(metavar="N", help="Read only the first N samples.")] = None,
    mean: Annotated[
        str | None, flag(metavar="M[,M..]", help="The model gets (value - mean) / std.")
    ] = None,
    std: Annotated[
        str | None, flag(metavar="S[,S..]", help="For images, 255 gives values from 0 to 1.")
    ] = None,
    resize: Annotated[
        str,
        flag(
            metavar="FILTER",
            help="bilinear (default), nearest, bicubic, lanczos or box.",
            offers=_FILTERS,
        ),
    ] = "bilinear",
    crop: Annotated[
        float | None, flag(metavar="SHARE", help="Keep this share of each image's centre.")
    ] = None,
    channel_order: Annotated[
        str, flag(metavar="rgb|bgr", help="The order in which the model wants colours.")
    ] = "rgb",
) -> DataOptions:
    from ringlet.data import DataOptions

    def per_channel(flag: str, text: str | None) -> Any:
        values = None if text is None else numbers(flag, text, float)
        return values[0] if values and len(values) == 1 else values

    return DataOptions(
        format=data_format,
        limit=limit,
        mean=per_channel("--mean", mean),
        std=per_channel("--std", std),
        resize=resize,
        crop=crop,
        channel_order=channel_order,
    )

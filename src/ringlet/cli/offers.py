"""The values that a shell offers for flags. Each function imports what it needs."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ringlet.errors import RingletError

SCHEMES = ("int8", "int16x8", "uint8", "int16")
PORT_TYPES = ("float32", "int8", "uint8", "int16")
CORES = ("cortex-m4", "cortex-m55")
EXPORT_TARGETS = ("c", *CORES)


def isas(_: list[str]) -> Iterable[str]:
    from ringlet.targets import available_isas

    return available_isas()


def rewrites(_: list[str]) -> Iterable[str]:
    from ringlet.optimizer.catalogue import REWRITES

    return REWRITES


def signatures(arguments: list[str]) -> Iterable[str]:
    """Only plain words: a shell puts them on the command line as they are."""
    from ringlet.storage import load

    try:
        keys = [each.key for each in load(arguments[0]).signatures] if arguments else []
    except RingletError:
        return []
    return [key for key in keys if re.fullmatch(r"\w[\w.-]*", key)]

"""Devices for tests. One driver can play several, since a description alone decides the code."""

from dataclasses import replace

import pytest

from ringlet import OptionError
from ringlet.opencl import find_device


def device(name):
    """What `ringlet.compile` takes, or "opencl-as-gpu" for the code that a GPU would get."""
    if name in (None, "cpu"):
        return "cpu"
    if name == "opencl-as-gpu":
        traits = {"kind": "gpu", "compute_units": 1, "vector_lanes": 1, "has_dot_product": True}
        return replace(device("opencl"), **traits)
    try:
        return find_device(name)
    except OptionError as error:
        pytest.skip(str(error))

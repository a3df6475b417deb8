"""Tiled code for convolutions and matrix products, written once over a target's primitives."""

from __future__ import annotations

from ringlet.compiler.templates.dense import dense
from ringlet.compiler.templates.depthwise import depthwise, suits_depthwise
from ringlet.compiler.templates.dots import choose_dot
from ringlet.compiler.templates.winograd import winograd
from ringlet.compiler.templates.winograd_plan import plan_winograd
from ringlet.graph import DType
from ringlet.kernel import Convolution
from ringlet.targets import Target


def convolve(convolution: Convolution, target: Target) -> None:
    if not convolution.output.size:
        return
    if convolution.accumulator.is_float and not suits_depthwise(convolution):
        target = target.for_floats(convolution.output.shape[3] // convolution.groups)
    if plan := plan_winograd(convolution, target):
        winograd(convolution, plan, target)
    else:
        template = depthwise if suits_depthwise(convolution) else dense
        template(convolution, choose_dot(convolution, target), target)


def preferred_input_type(convolution: Convolution, target: Target) -> DType | None:
    """The type in which its producer should store an 8-bit input, if it matters."""
    if convolution.input.dtype.bits != 8 or not convolution.has_one_known_filter:
        return None
    activation = choose_dot(convolution, target).activation
    # A depthwise convolution widens what it loads for next to nothing.
    return None if suits_depthwise(convolution) and activation.bits > 8 else activation

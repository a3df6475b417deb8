"""Which operators exist, and the pages that say so."""

import runpy
from pathlib import Path

import pytest

from ringlet.formats import Format, operator_names
from ringlet.ops.core import operators
from ringlet.ops.core.unsupported import BUILTIN_KINDS

ROOT = Path(__file__).parents[2]

# Those that it switches off too.
ONERT_MICRO = """
    ABS ADD ADD_N ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_TO_SPACE_ND BROADCAST_TO CAST CEIL
    CONCATENATION CONV_2D COS DEPTH_TO_SPACE DEPTHWISE_CONV_2D DEQUANTIZE DIV ELU EQUAL EXP
    EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD FULLY_CONNECTED GATHER GATHER_ND GREATER
    GREATER_EQUAL GRU L2_NORMALIZATION L2_POOL_2D LEAKY_RELU LESS LESS_EQUAL LOG LOG_SOFTMAX
    LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC MAX_POOL_2D MAXIMUM MEAN MINIMUM MIRROR_PAD MUL NEG
    NOT_EQUAL PACK PAD PADV2 PRELU QUANTIZE REDUCE_MAX REDUCE_PROD RELU RELU6 RESHAPE
    RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR ROUND RSQRT SELECT_V2 SHAPE SIN SLICE SOFTMAX
    SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE SQUEEZE
    STRIDED_SLICE SUB SUM SVDF TANH TRANSPOSE TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM UNPACK
    WHILE ZEROS_LIKE
"""
# Its other builtins are among the above.
TFLITE_MICRO = """
    ASSIGN_VARIABLE BATCH_MATMUL BROADCAST_ARGS CALL_ONCE CUMSUM DYNAMIC_UPDATE_SLICE
    EMBEDDING_LOOKUP HARD_SWISH IF READ_VARIABLE REDUCE_ALL REDUCE_MIN REVERSE_V2 VAR_HANDLE
"""


def undeclared(names):
    return {name for name in names if (name, False) not in operators()}


@pytest.mark.parametrize("format", Format)
def test_every_builtin_is_declared_or_left_out_for_a_stated_reason(format):
    left_out = tuple(start for starts, _, _ in BUILTIN_KINDS for start in starts)
    assert not undeclared(name for name in operator_names(format) if not name.startswith(left_out))


def test_the_microcontroller_runtimes_have_no_other_builtins():
    assert not undeclared(ONERT_MICRO.split() + TFLITE_MICRO.split())


def test_the_reference_page_is_current():
    tool = runpy.run_path(str(ROOT / "tools" / "document_operators.py"))
    assert tool["PAGE"].read_text("utf-8") == tool["page"](), "run tools/document_operators.py"

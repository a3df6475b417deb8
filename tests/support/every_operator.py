"""One seeded use of each operator, for comparing another back end with the host."""

import numpy as np

from ringlet import Builder, Model, OptionError, verify
from ringlet.graph import Graph
from ringlet.ops.core import Elementwise, operators
from support import flow, movers
from support.differential import random_quant, random_values
from support.layers import seeded

CLASSES = {c.name: c for c in operators().values() if c.__module__.startswith("ringlet.ops.")}
NAMES = sorted(CLASSES)
IMAGE, ROWS, STEPS = (1, 5, 6, 7), (3, 21), (2, 3, 5)


class _Sample:
    def __init__(self, name, dtype):
        self.name, self.dtype = name, dtype
        self.rng, self.b, self.inputs = seeded(name), Builder(), []

    def x(self, shape=ROWS, dtype=None, values=None):
        dtype = dtype or self.dtype
        self.inputs.append(random_values(self.rng, shape, dtype) if values is None else values)
        return self.b.input(shape, dtype, random_quant(self.rng, dtype))

    def w(self, *shape):
        return random_values(self.rng, shape, "float32") / 3

    def state(self, *shape):
        return self.b.variable(shape)

    def add(self, *operands, **options):
        return self.b.add(self.name, *operands, **options)

    def cell(self):
        """An LSTM's weights and biases, with no peepholes and no projection."""
        matrices = [self.w(4, depth) for depth in (5, 4) for _ in range(4)]
        return [*matrices, None, None, None, *[self.w(4) for _ in range(4)], None, None]

    def rnn(self):
        return self.w(4, 5), self.w(4, 4), self.w(4), self.state(2, 4)

    def graph(self, name):
        return flow.subgraph([(ROWS, "float32")], lambda b, x: b.add(name, x))


def _elementwise(s):
    slots = CLASSES[s.name].slots_of(is_output=False)
    dtypes = [s.dtype if s.dtype in slot.types else slot.types.plain[0] for slot in slots]
    return s.add(*[s.x(dtype=dtype) for dtype in dtypes * (2 if slots[0].is_variadic else 1)])


_SEEDS = {"seed": 3, "seed2": 4}
_SEGMENTS = [0, 0, 2]
_USES = {
    "ARG_MAX ARG_MIN CUMSUM": lambda s: s.add(s.x(), 1),
    "ASSIGN_VARIABLE CALL_ONCE READ_VARIABLE VAR_HANDLE": lambda _: flow.accumulator(),
    "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D": lambda s: s.add(
        s.x(IMAGE), filter_height=2, filter_width=3, stride_h=2
    ),
    "BATCH_MATMUL BatchMatMulV2": lambda s: s.add(s.x(STEPS), s.x((2, 5, 6))),
    "BIDIRECTIONAL_SEQUENCE_LSTM": lambda s: s.add(
        s.x(STEPS), *s.cell(), *s.cell(), *[s.state(2, 4) for _ in range(4)], time_major=False
    ),
    "BIDIRECTIONAL_SEQUENCE_RNN": lambda s: s.add(s.x(STEPS), *s.rnn(), *s.rnn()),
    "BITCAST": lambda s: s.add(s.x(dtype="float32"), dtype="int32"),
    "BROADCAST_ARGS": lambda s: s.add(s.x((2,), "int32", np.int32([4, 1])), [3, 1, 5], shape=(3,)),
    "BUCKETIZE": lambda s: s.add(s.x(), boundaries=[-1.0, 0.5]),
    "CALL": lambda s: s.add(s.x(), subgraph=s.graph("ABS")),
    "CAST": lambda s: s.add(s.x(), dtype="float16"),
    "CONV_2D": lambda s: s.add(s.x(IMAGE), s.w(4, 2, 2, 7), s.w(4)),
    "CONV_3D": lambda s: s.add(s.x((1, 3, 3, 3, 2)), s.w(2, 2, 2, 2, 4), padding="VALID"),
    "CONV_3D_TRANSPOSE": lambda s: s.add([1, 2, 2, 2, 4], s.w(1, 1, 2, 4, 3), s.x((1, 2, 2, 2, 3))),
    "Convolution2DTransposeBias": lambda s: s.add(
        s.x(IMAGE), s.w(4, 2, 2, 7), s.w(4), custom_options=np.int32([1, 1, 1]).tobytes()
    ),
    "DENSIFY": lambda s: s.b.add("ADD", s.x(), s.add(s.w(*ROWS))),
    "DEPTHWISE_CONV_2D": lambda s: s.add(s.x(IMAGE), s.w(1, 2, 2, 7), s.w(7)),
    "DEQUANTIZE": lambda s: s.add(s.x(dtype="int8"), dtype="float32"),
    "FAKE_QUANT": lambda s: s.add(s.x(), min=-1.0, max=2.0, num_bits=8),
    "FULLY_CONNECTED": lambda s: s.add(s.x(), s.w(5, 21), s.w(5)),
    "GRU": lambda s: s.add(s.x(STEPS), s.w(12, 5), s.w(12), s.w(12, 4), s.w(12), s.w(2, 4)),
    "IF": lambda s: s.add(
        s.x((), "bool"), s.x(), then_subgraph=s.graph("ABS"), else_subgraph=s.graph("NEG")
    ),
    "INSTANCE_NORM RMS_NORM": lambda s: s.add(s.x(IMAGE), s.w(7), s.w(7), epsilon=0.01),
    "L2_NORMALIZATION LOG_SOFTMAX SOFTMAX": lambda s: s.add(s.x()),
    "LOCAL_RESPONSE_NORMALIZATION": lambda s: s.add(
        s.x(IMAGE), radius=1, bias=1.0, alpha=0.5, beta=0.5
    ),
    "LSH_PROJECTION": lambda s: s.add(s.w(2, 3), s.x((3, 2), "int32"), type="DENSE"),
    "LSTM": lambda s: s.add(s.x((2, 5)), *s.cell(), s.state(2, 4), s.state(2, 4)),
    "MEAN REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM": lambda s: s.add(s.x(IMAGE), [1]),
    "MULTINOMIAL": lambda s: s.add(s.x(), 4, **_SEEDS),
    "NON_MAX_SUPPRESSION_V4": lambda s: s.add(s.x((9, 4)), s.x((9,)), 4, 0.3, -1.0),
    "NON_MAX_SUPPRESSION_V5": lambda s: s.add(s.x((9, 4)), s.x((9,)), 4, 0.3, -1.0, 0.4),
    "QUANTIZE": lambda s: s.add(
        s.x(dtype="float32"), dtype="int8", quant=random_quant(s.rng, "int8")
    ),
    "RANDOM_STANDARD_NORMAL RANDOM_UNIFORM": lambda s: s.add([9], **_SEEDS),
    "RANGE": lambda s: s.add(s.x((), "int32", np.int32(2)), 9, 3, shape=(3,)),
    "REDUCE_ALL REDUCE_ANY": lambda s: s.add(s.x(dtype="bool"), [0]),
    "REDUCE_WINDOW": lambda s: s.add(
        s.x(), 0.0, *np.int64([[2, 3], [1, 2], [1, 1]]), reduce_function="ADD"
    ),
    "RFFT2D": lambda s: s.add(s.x((4, 8)), [4, 8]),
    "RNN": lambda s: s.add(s.x((2, 5)), *s.rnn()),
    "ROPE": lambda s: s.add(s.x((1, 2, 1, 8)), s.w(1, 1, 1, 8), s.w(1, 1, 1, 8)),
    "SEGMENT_SUM": lambda s: s.add(s.x(), _SEGMENTS),
    "STABLEHLO_COMPOSITE": lambda s: s.add(s.x(), decomposition_subgraph=s.graph("NEG")),
    "SVDF": lambda s: s.add(s.x(), s.w(4, 21), s.w(4, 3), s.w(2), s.state(3, 12), rank=2),
    "TFLite_Detection_PostProcess": lambda s: s.add(
        *(s.x((1, 9, 4)), s.x((1, 9, 3)), np.abs(s.w(9, 4))),
        num_classes=3,
        max_detections=4,
        nms_iou_threshold=0.3,
        **{f"{axis}_scale": 5.0 for axis in "yxhw"},
    ),
    "TOPK_V2": lambda s: s.add(s.x(), 4),
    "TRANSPOSE_CONV": lambda s: s.add([1, 10, 6, 4], s.w(4, 2, 2, 7), s.x(IMAGE), stride_h=2),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": lambda s: s.add(
        s.x(STEPS), *s.cell(), s.state(2, 4), s.state(2, 4)
    ),
    "UNIDIRECTIONAL_SEQUENCE_RNN": lambda s: s.add(s.x(STEPS), *s.rnn()),
    "UNIQUE": lambda s: s.add(s.x((30,), "int32")),
    "UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM": (
        lambda s: s.add(s.x(), _SEGMENTS, 3)
    ),
    "WHERE": lambda s: s.add(s.x(dtype="bool")),
    "WHILE": lambda s: flow.counted_loop(
        s.b, s.x((), "int32", np.int32(3)), [s.x()], lambda b, _, x: [b.add("MUL", x, 1.5)]
    ),
}
_USES = {name: use for names, use in _USES.items() for name in names.split()}
# Some random codes would make these fail.
_FLOAT_ONLY = ("DIV", "FLOOR_DIV", "FLOOR_MOD", "RSQRT", "SQRT", "LOG", "POW")


def sample_in(name, dtype):
    if name in movers.CASES and name not in _USES:
        case = movers.Case(name, 1, dtype, rank=4 if "SPACE" in name or "RESIZE" in name else None)
        return case.model, case.inputs
    s = _Sample(name, dtype)
    is_formula = name not in _USES and issubclass(CLASSES[name], Elementwise)
    made = (_elementwise if is_formula else _USES[name])(s)
    if isinstance(made, Model):
        return made, [s.w(*tensor.shape) for tensor in made.main.inputs]
    return s.b.model(*(made if isinstance(made, list) else [made])), s.inputs


def sample(name):
    """A model and its inputs, in a type that is drawn if the operator takes it as it stands."""
    dtype = str(seeded(name, "type").choice(["float32", "int8", "uint8", "int16"]))
    try:
        model, inputs = sample_in(name, "float32" if name in _FLOAT_ONLY else dtype)
        if not any(each.severity == "error" for each in verify(model)):
            return model, inputs
    except OptionError:
        pass
    return sample_in(name, "float32")


def side_by_side(samples):
    """One model that does the work of them all, since each program costs time to build."""
    whole, others = Graph(), []
    for model, _ in samples:
        whole.inputs += model.main.inputs
        whole.outputs += model.main.outputs
        whole.nodes += model.main.nodes
        others += model.graphs[1:]
    return Model([whole, *others]), [values for _, inputs in samples for values in inputs]

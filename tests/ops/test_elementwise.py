"""Functions of one and two elements, against the runtimes that have them and against float64."""

import math
import zlib
from importlib.metadata import version

import numpy as np
import pytest
from support.differential import (
    ISAS,
    assert_matches,
    assert_same,
    engine_for,
    error_codes,
    random_quant,
    random_values,
    run,
)
from support.oracles import OracleRefused, litert_reference, tflite_micro

import ringlet
from ringlet import Builder, DType, Quantization
from ringlet.formats import Format
from ringlet.formats.writer import write
from ringlet.ops.core import Fixed, Scales, bind, operators

QUANTIZED = ("int8", "uint8", "int16")
ORACLES = {"tflite": litert_reference, "tflite-micro": tflite_micro}

UNARY = {
    "ABS": np.abs,
    "CEIL": np.ceil,
    "COS": np.cos,
    "ELU": lambda x: np.where(x < 0, np.expm1(x), x),
    "EXP": np.exp,
    "FLOOR": np.floor,
    "GELU": lambda x: x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2,
    "HARD_SWISH": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "LEAKY_RELU": lambda x: np.where(x < 0, 0.3 * x, x),
    "LOG": np.log,
    "LOGISTIC": lambda x: 1 / (1 + np.exp(-x)),
    "NEG": np.negative,
    "RELU": lambda x: np.maximum(x, 0),
    "RELU6": lambda x: np.clip(x, 0, 6),
    "RELU_0_TO_1": lambda x: np.clip(x, 0, 1),
    "RELU_N1_TO_1": lambda x: np.clip(x, -1, 1),
    "ROUND": np.rint,
    "RSQRT": lambda x: x**-0.5,
    "SIGN": np.sign,
    "SIN": np.sin,
    "SQRT": np.sqrt,
    "SQUARE": np.square,
    "TANH": np.tanh,
}
COMPARISONS = {
    name.upper(): getattr(np, name)
    for name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
}
BINARY = COMPARISONS | {
    "ADD": np.add,
    "ADD_N": np.add,
    "ATAN2": np.arctan2,
    "DIV": np.divide,
    "FLOOR_DIV": lambda a, b: np.floor(a / b),
    "FLOOR_MOD": np.mod,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "MUL": np.multiply,
    "POW": np.power,
    "PRELU": lambda x, alpha: np.where(x < 0, x * alpha, x),
    "SQUARED_DIFFERENCE": lambda a, b: (a - b) ** 2,
    "SUB": np.subtract,
}
REAL_FUNCTIONS = UNARY | BINARY
BITWISE = ("BITWISE_XOR", "RIGHT_SHIFT", "LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT")
# Where a reference kernel, which Ringlet follows, is further than a step from float64.
COARSE = {("LOGISTIC", "int16"): 2, ("TANH", "int16"): 3, ("RSQRT", "int16"): 4}
COARSE |= {
    ("GELU", "int16"): 6,
    ("LOG", "int16"): 8,
    ("SQUARED_DIFFERENCE", "int16"): 30,
    ("EXP", "int16"): 12,
}
UNCLAMPED = (("ADD", "int32"), ("MUL", "uint32"))


@pytest.fixture
def rng(request):
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


def declared(name):
    return operators()[name, False]


def single(name, operands, quant=None, **options):
    """A model of one operator, from a (shape, dtype, quant) for each input."""
    builder = Builder()
    inputs = [builder.input(*operand) for operand in operands]
    return builder.model(builder.add(name, *inputs, quant=quant, **options))


def random_model(rng, name, dtype, *, shared=False, **options):
    """With `shared`, operands whose parameters a runtime wants equal have the same."""
    shape = (*rng.integers(1, 5, rng.integers(0, 4)).tolist(), int(rng.integers(67, 131)))
    shapes = [shape] * (1 if name in UNARY or name == "LOGICAL_NOT" else 2)
    if len(shapes) == 2 and name not in ("ADD_N", "ATAN2"):
        other = tuple(size if rng.random() < 0.7 else 1 for size in shape)
        shapes[1 if name == "PRELU" else rng.integers(2)] = other[rng.integers(len(shape)) :]
    quants = [None if name in BITWISE else random_quant(rng, dtype) for _ in range(3)]
    rule = declared(name).scales
    if shared and (rule is Scales.SHARED or name == "RELU6"):
        quants = quants[:1] * 3
    if shared and name in COMPARISONS and dtype == "int16":
        quants = [Quantization(quants[0].scale * 256)] * 3
    if shared and name == "DIV" and quants[0]:
        quants[2] = Quantization(quants[0].scale / quants[1].scale / DType(dtype).limits[1], 0)
    if shared and name == "ADD_N" and quants[0]:
        quants[:2] = [Quantization(quants[0].scale)] * 2
    if isinstance(rule, Fixed) and quants[2]:
        quants[2] = Quantization(*getattr(rule, dtype))
    if name == "LEAKY_RELU":
        options.setdefault("alpha", 0.3)
    operands = [(each, dtype, quant) for each, quant in zip(shapes, quants, strict=False)]
    if shared and (name, dtype) == ("PRELU", "int16"):
        operands[1] = shapes[1], "int8", random_quant(rng, "int8")
    return single(name, operands, None if name in COMPARISONS else quants[2], **options)


def valid_inputs(rng, model):
    """Random inputs on which no runtime fails."""
    (node,), inputs = model.main.nodes, []
    for position, tensor in enumerate(model.main.inputs):
        values = random_values(rng, tensor.shape, tensor.dtype)
        zero = tensor.quant.zero_point if tensor.quant else 0
        if node.operator in ("LOG", "SQRT", "RSQRT", "POW") and tensor.dtype.is_integer:
            values = np.maximum(values, zero)
        if node.operator in ("DIV", "FLOOR_DIV", "FLOOR_MOD") and position == 1:
            values = np.where(values == zero, zero ^ 1, values)
        if node.operator in COMPARISONS and tensor.dtype == "float32":
            values = values.round()
        if node.operator == "POW" and tensor.dtype == "int32":
            values %= 8
        inputs.append(np.asarray(values, tensor.dtype.numpy))
    return inputs


def through_float64(model, function):
    """Dequantizes as DEQUANTIZE does, computes in float64 and quantizes."""
    (output,) = model.main.outputs

    def oracle(*inputs):
        reals = [t.quant.dequantize(x) for t, x in zip(model.main.inputs, inputs, strict=True)]
        with np.errstate(all="ignore"):
            result = function(*[real.astype(np.float64) for real in reals])
            return output.quant.quantize(result, output.dtype) if output.quant else result

    return oracle


def target_errors(model, target):
    faults = bind(model.main.nodes[0]).target_faults(target)
    return [fault for fault in faults if fault.severity == "error"]


def claims():
    for name in [*REAL_FUNCTIONS, *BITWISE]:
        runtimes = declared(name).runtimes
        for dtype in dict.fromkeys(runtimes.micro.split() + runtimes.litert.split()):
            yield name, dtype


@pytest.mark.parametrize(("name", "dtype"), list(claims()))
def test_runtimes_agree(name, dtype, rng):
    """To the bit with the first runtime that has the type; LiteRT may round otherwise."""
    options = {}
    if name in ("ADD", "SUB", "MUL", "DIV") and (name, dtype) not in UNCLAMPED:
        activations = ["NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1"]
        options["fused_activation_function"] = str(rng.choice(activations))
    model = random_model(rng, name, dtype, shared=True, **options)
    inputs = valid_inputs(rng, model)
    targets = [t for t in ("tflite-micro", "tflite") if declared(name).runtimes.accepts(t, dtype)]
    ((ours,),) = run(model, [inputs], ISAS[rng.integers(len(ISAS))])
    steps = 0
    for target in targets:
        assert not target_errors(model, target)
        ((theirs,),) = ORACLES[target](write(model, Format.TFLITE), [inputs])
        assert_same(ours, theirs, steps, tolerance=2e-3 if dtype == "float16" else 1e-6)
        steps = int(dtype in QUANTIZED and name not in COMPARISONS)
        if (name, dtype) == ("RSQRT", "int16"):
            break


@pytest.mark.parametrize("dtype", QUANTIZED)
@pytest.mark.parametrize("name", sorted(REAL_FUNCTIONS.keys() - COMPARISONS.keys()))
def test_quantized_results_are_near_float64(name, dtype, rng):
    model = random_model(rng, name, dtype)
    inputs = valid_inputs(rng, model)
    if (name, dtype) == ("LOG", "int16"):
        # LiteRT's table of 513 entries is too coarse next to 0.
        inputs = [np.maximum(inputs[0], 4096)]
    if name in ("EXP", "GELU") and dtype == "int16":
        # It also cuts the corner where results saturate.
        inputs = [np.minimum(inputs[0], -512)]
    oracle = through_float64(model, REAL_FUNCTIONS[name])
    assert_matches(model, oracle, rng, [inputs], steps=COARSE.get((name, dtype), 1))


@pytest.mark.parametrize("name", ["ADD", "SUB", "MUL", "DIV", "SQUARED_DIFFERENCE", "GREATER"])
def test_every_pair_of_codes(name, rng):
    quants = [random_quant(rng, "int8") for _ in range(3)]
    a = np.arange(-128, 128, dtype=np.int8)
    b = a[a != quants[1].zero_point] if name == "DIV" else a
    if name == "DIV":
        quants[2] = Quantization(quants[0].scale / quants[1].scale / 70, 3)
    operands = [((256, 1), "int8", quants[0]), (b.shape, "int8", quants[1])]
    model = single(name, operands, None if name in COMPARISONS else quants[2])
    assert_matches(model, tflite_micro, rng, [[a[:, None], b]])


@pytest.mark.parametrize("name", [name for name in REAL_FUNCTIONS if name not in COMPARISONS])
def test_many_int16_codes(name, rng):
    """The last bits of a multiplier show in a few of 65,536 results."""
    runtimes = declared(name).runtimes
    for target in [t for t in ("tflite-micro", "tflite") if runtimes.accepts(t, "int16")][:1]:
        model = random_model(rng, name, "int16", shared=True)
        for tensor in model.main.inputs + model.main.outputs:
            tensor.shape = (65536,)
        assert_matches(model, ORACLES[target], rng, [valid_inputs(rng, model)])


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("name", ["RELU", "RELU_N1_TO_1", "LEAKY_RELU", "PRELU", "MUL", "DIV"])
def test_scales_whose_ratio_is_almost_a_tie(name, dtype, rng):
    zero_point = 128 * (dtype == "uint8")
    is_micro = declared(name).runtimes.accepts("tflite-micro", dtype)
    for _ in range(3):
        a, b = (Quantization(scale, zero_point) for scale in rng.uniform(0.005, 0.01, 2))
        scale = {
            "PRELU": a.scale * b.scale,
            "MUL": a.scale * b.scale,
            "DIV": a.scale / b.scale / 71,
        }
        output = Quantization(scale.get(name, a.scale) / 1.5, zero_point)
        operands = [((4096,), dtype, quant) for quant in ((a,) if name in UNARY else (a, b))]
        model = single(name, operands, output, **({"alpha": 1 / 3} if "LEAKY" in name else {}))
        oracle = tflite_micro if is_micro else litert_reference
        assert_matches(model, oracle, rng, [valid_inputs(rng, model)])


@pytest.mark.parametrize("scale", [2**-12, 2**-11, 2**-15, 3.3e-4])
@pytest.mark.parametrize("name", ["LOGISTIC", "TANH"])
def test_every_int16_code_of_the_sigmoids(name, scale, rng):
    model = single(name, [((65536,), "int16", Quantization(scale))], Quantization(2**-15))
    assert_matches(model, tflite_micro, rng, [[np.arange(-32768, 32768, dtype=np.int16)]])


@pytest.mark.parametrize("name", REAL_FUNCTIONS)
def test_special_floats(name, rng):
    special = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 2.5, -7, 1e30, -1e-30], np.float32)
    inputs = [special] if name in UNARY else [x.ravel() for x in np.meshgrid(special, special)]
    if name == "FLOOR_DIV":
        inputs = [x[inputs[1] != 0] for x in inputs]
    model = single(name, [(x.shape,) for x in inputs])
    ((ours,),) = run(model, [inputs], ISAS[rng.integers(len(ISAS))])
    ((theirs,),) = litert_reference(write(model, Format.TFLITE), [inputs])
    if name in ("ADD", "ADD_N", "SUB", "MUL", "DIV"):
        theirs = np.where(np.abs(theirs) > 3.4e38, np.copysign(np.inf, theirs), theirs)
    np.testing.assert_allclose(ours, theirs, rtol=2e-6, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", *QUANTIZED])
def test_approximate_gelu(dtype, rng):
    model = random_model(rng, "GELU", dtype, approximate=True)
    assert_matches(model, litert_reference, rng)


@pytest.mark.parametrize("exponent", [0, 2, 3, 0.5, -1])
def test_constant_exponents(exponent, rng):
    builder = Builder()
    model = builder.model(builder.add("POW", builder.input((37,)), np.float32(exponent)))
    assert_matches(model, litert_reference, rng)


@pytest.mark.parametrize("name", COMPARISONS)
def test_comparisons_tell_fine_scales_apart(name, rng):
    quants = Quantization(1e-4, 3), Quantization(2e-4, -5)
    model = single(name, [((300,), "int8", quant) for quant in quants])
    assert_matches(model, through_float64(model, COMPARISONS[name]), rng)
    (fault,) = bind(model.main.nodes[0]).target_faults("tflite")
    assert fault.severity == "warning"


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_prelu_with_a_scale_for_each_channel(dtype, rng):
    alpha = np.append(rng.uniform(-2, 2, 18), 0).astype(np.float32).reshape(1, 1, 19)
    if dtype == "uint8":
        codes, quant = alpha >= 0, Quantization(np.abs(alpha), alpha < 0, axis=2)
    else:
        codes, quant = np.where(alpha < 0, -1, 1), Quantization(np.abs(alpha), axis=2)
    builder = Builder()
    x = builder.input((1, 3, 5, 19), dtype, random_quant(rng, dtype))
    slopes = builder.constant(codes, dtype, quant)
    model = builder.model(builder.add("PRELU", x, slopes, quant=random_quant(rng, dtype)))
    oracle = through_float64(model, lambda x: BINARY["PRELU"](x, alpha))
    assert_matches(model, oracle, rng, steps=1)
    assert target_errors(model, "tflite")


@pytest.mark.parametrize(
    ("name", "dtype", "quants"),
    [
        ("LOGISTIC", "int8", [(0.05, 3), (1 / 200, -100)]),
        ("TANH", "int16", [(2e-4, 0), (1 / 32000, 0)]),
        ("HARD_SWISH", "int8", [(0.5, 0), (0.002, -9)]),
        ("MUL", "int16", [(1e-4, -30000), (1e-4, 30000), (2e-3, 100)]),
        ("ADD", "int8", [(1, 0), (1, 0), (1e-7, 0)]),
        ("SUB", "uint8", [(1e30, 9), (1e30, 200), (1e-30, 70)]),
        ("RELU", "int8", [(1e-30, 9), (1e30, 70)]),
    ],
)
def test_parameters_that_the_references_refuse(name, dtype, quants, rng):
    *inputs, output = [Quantization(*quant) for quant in quants]
    model = single(name, [((500,), dtype, quant) for quant in inputs], output)
    assert_matches(model, through_float64(model, REAL_FUNCTIONS[name]), rng, steps=1)


def test_quantized_values_outside_the_domain_saturate():
    operand, codes = ((3,), "int8", Quantization(0.1)), np.array([-5, 0, 10], np.int8)
    for name, expected in (
        ("SQRT", [0, 0, 10]),
        ("RSQRT", [127, 127, 10]),
        ("LOG", [-128, -128, 0]),
    ):
        assert run(single(name, [operand]), [[codes]])[0][0].tolist() == expected
    ((quotients,),) = run(single("DIV", [operand] * 2), [[codes, 0 * codes]])
    assert quotients.tolist() == [-128, 0, 127]


@pytest.mark.parametrize(
    ("name", "wrong", "message"),
    [
        ("DIV", 0, "division by zero"),
        ("FLOOR_DIV", 0, "division by zero"),
        ("FLOOR_MOD", 0, "division by zero"),
        ("POW", -1, "negative exponent"),
    ],
)
def test_integer_errors_are_raised_at_run_time(name, wrong, message):
    builder = Builder()
    a, b = builder.input((37,), "int32"), builder.input((37,), "int32")
    model = builder.model(builder.add("NEG", builder.add(name, a, builder.add("NEG", b))))
    engine, values = engine_for(model, cache=False), np.full(37, -1, np.int32)
    engine.run(values, values)
    values[36] = -wrong
    with pytest.raises(ringlet.ExecutionError, match=message):
        engine.run(values, values)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
def test_plain_integers_divide_as_in_python(dtype, rng):
    model = single("FLOOR_DIV", [((70,), dtype)] * 2)
    inputs = valid_inputs(rng, model)
    inputs[0][0], inputs[1][0] = DType(dtype).limits[0], -1
    with np.errstate(over="ignore"):
        assert_matches(model, np.floor_divide, rng, [inputs])
    assert_matches(single("FLOOR_MOD", [((70,), dtype)] * 2), np.mod, rng, [inputs])


def test_sum_of_many(rng):
    assert_matches(single("ADD_N", [((5, 7),)] * 11), lambda *terms: sum(terms), rng)


def is_wrong_in(target, model, rng):
    inputs = valid_inputs(rng, model)
    try:
        ((theirs,),) = ORACLES[target](write(model, Format.TFLITE), [inputs])
    except OracleRefused:
        return True
    ((ours,),) = run(model, [inputs])
    slack = 1 if model.main.outputs[0].quant else 1e-4
    return not np.allclose(ours.astype(float), theirs, 1e-5, slack, equal_nan=True)


@pytest.mark.parametrize(
    ("target", "name", "dtype", "quants", "options"),
    [
        ("tflite-micro", "RELU6", "int8", [(0.1, 0), (0.03, -128)], {}),
        ("tflite-micro", "ADD_N", "int8", [(0.1, 20), (0.1, 20), (0.2, 0)], {}),
        ("tflite-micro", "ADD", "int16", [(1, 0), (1, 0), (1e-5, 0)], {}),
        ("tflite-micro", "LESS", "int8", [(2, 0), (2, 0), None], {}),
        ("tflite-micro", "PRELU", "int16", [(1e-3, 0)] * 3, {}),
        ("tflite-micro", "ADD", "int32", [None] * 3, {"fused_activation_function": "RELU"}),
        ("tflite-micro", "DIV", "int8", [(0.01, 0), (0.1, 0), (0.1, 0)], {}),
        ("tflite", "HARD_SWISH", "int8", [(1, 0), (1e-3, 0)], {}),
        ("tflite", "SUB", "int16", [(0.5, 0), (0.25, 0), (1, 0)], {"pot_scale_int16": True}),
    ],
)
def test_target_faults_are_true(target, name, dtype, quants, options, rng):
    *inputs, output = [quant and Quantization(*quant) for quant in quants]
    model = single(name, [((2000,), dtype, quant) for quant in inputs], output, **options)
    assert target_errors(model, target)
    assert is_wrong_in(target, model, rng)


def test_int16_scales_of_comparisons_are_ignored_by_older_litert(rng):
    model = single("LESS", [((2000,), "int16", Quantization(scale)) for scale in (0.01, 0.1)])
    assert target_errors(model, "tflite")
    is_wrong = is_wrong_in("tflite", model, rng)
    assert is_wrong == (tuple(map(int, version("ai-edge-litert").split(".")[:2])) < (2, 5))


@pytest.mark.parametrize("name", [*BINARY, "BITWISE_XOR", "RIGHT_SHIFT", "LOGICAL_AND"])
def test_rank_limits_of_broadcasts_are_true(name, rng):
    for target in ORACLES:
        runtimes = declared(name).runtimes
        for dtype in [t for t in ("float32", "int32", "bool") if runtimes.accepts(target, t)][:1]:
            for rank in (4, 5, 7, 8):
                model = single(name, [((2,) * rank, dtype), (((1, 2) * 4)[-rank:], dtype)])
                is_wrong = is_wrong_in(target, model, rng)
                assert bool(target_errors(model, target)) == is_wrong, (target, rank)
                if is_wrong:
                    break


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2)])
def test_scalars_and_empty_tensors(shape, rng):
    model = single("ADD", [(shape, "int8", random_quant(rng, "int8")) for _ in range(2)])
    assert_matches(model, through_float64(model, np.add), rng, steps=1)


def test_invalid_forms_are_refused():
    quant = Quantization(0.1)

    def codes(name, *operands, **options):
        return error_codes(single(name, operands, shape=(4,), **options))

    assert codes("ADD", ((4,),), ((4,), "int32")) == ["type"]
    assert codes("MUL", ((4,),), ((3,),)) == ["shape"]
    assert codes("ADD", ((4,),), ((4,),), fused_activation_function="SIGN_BIT") == ["option"]
    assert set(codes("ADD", *[((4,), "int16")] * 2)) == {"missing-quantization"}
    assert codes("MAXIMUM", ((4,), "int8", quant), ((4,), "int8")) == ["missing-quantization"]
    assert codes("PRELU", ((4,), "int8", quant), ((4,),)) == ["type"]
    assert codes("LEAKY_RELU", ((4,), "int8", quant), alpha=math.nan) == ["option"]
    assert "type" in codes("EXP", ((4,), "int32"))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_residual_block_fused_into_its_convolution(dtype, rng):
    builder = Builder()

    def codes(*shape):
        quant = Quantization(0.004, 128 * (dtype == "uint8"))
        return builder.constant(random_values(rng, shape, dtype), dtype, quant)

    def step(name, *inputs, **options):
        quant = Quantization(rng.uniform(0.03, 0.08), 120 * (dtype == "uint8"))
        return builder.add(name, *inputs, quant=quant, **options)

    x = builder.input((1, 5, 7, 19), dtype, Quantization(0.02, 100))
    bias = builder.constant(np.zeros(19), "int32", Quantization(0.02 * 0.004))
    y = step("PRELU", step("CONV_2D", x, codes(19, 1, 1, 19), bias), codes(19))
    y = step("MUL", step("HARD_SWISH", step("ADD", x, y)), x)
    assert_matches(builder.model(y), tflite_micro if dtype == "int8" else litert_reference, rng)

import numpy as np
import pytest
from support.differential import assert_matches, engine_for, random_values
from support.oracles import litert
from support.single import generators, random_shape, single

import ringlet
from ringlet import Builder


def seeds(rng):
    return {key: rng.integers(-(2**63), 2**63) for key in ("seed", "seed2")}


def generator(operator, shape, **options):
    builder = Builder()
    return builder.model(builder.add(operator, list(shape), **options))


@pytest.mark.parametrize("operator", ["RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"])
def test_streams_match_litert_from_run_to_run(operator):
    for rng in generators(2):
        assert_matches(generator(operator, random_shape(rng), **seeds(rng)), litert, rng, [[]] * 3)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_multinomial(dtype):
    for rng in generators(2):
        shape, samples = (3, rng.choice([2, 8, 37])), int(rng.integers(1, 40))
        model = single(
            rng, "MULTINOMIAL", shape, "float32", samples, output_type=dtype, **seeds(rng)
        )
        logits = random_values(rng, shape, "float32")
        logits[:, 1] = np.inf, -np.inf, np.nan
        assert_matches(model, litert, rng, [[logits], [logits * 3]])


def test_reset_starts_the_stream_again():
    engine = engine_for(generator("RANDOM_UNIFORM", [9]), cache=False)
    [first], [second] = engine.run(), engine.run()
    engine.reset()
    assert (first != second).all()
    np.testing.assert_array_equal(engine.run()[0], first)


def test_refuses_a_negative_size():
    with pytest.raises(ringlet.RingletError, match=r"shape holds \[2, -1\]"):
        generator("RANDOM_UNIFORM", [2, -1])


def test_a_long_stream_is_read_at_the_right_addresses():
    """Its words lie transposed, so an index times their stride passes int32."""
    rng = np.random.default_rng(0)
    assert_matches(generator("RANDOM_UNIFORM", [121_203], **seeds(rng)), litert, rng, [[]])

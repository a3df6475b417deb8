"""The builder refuses names that it would otherwise ignore."""

import pytest

import ringlet


@pytest.mark.parametrize(
    ("operator", "options", "words"),
    [
        ("SOFTMAX", {"bta": 2.0}, 'no option "bta"; did you mean "beta"'),
        ("RELU", {"alpha": 2.0}, "it takes none"),
        ("RELUU", {}, 'did you mean "RELU"'),
    ],
)
def test_mistyped_names_are_refused(operator, options, words):
    builder = ringlet.Builder()
    with pytest.raises(ringlet.OptionError, match=words):
        builder.add(operator, builder.input((1, 2)), **options)

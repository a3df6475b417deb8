"""What Ringlet does not run is refused, and the message says what it is."""

import pytest
from support.flow import accumulator

import ringlet
from ringlet import Builder, InvalidModelError
from ringlet.formats import extras


@pytest.mark.parametrize(
    ("name", "is_custom", "kind"),
    [
        ("STABLEHLO_SORT", False, "a StableHLO operator"),
        ("HASHTABLE_FIND", False, "a hash table operator"),
        ("SKIP_GRAM", False, "an operator on strings"),
        ("BUILTIN_999", False, "no builtin operator in the schemas"),
        ("FlexErf", True, "a Flex operator"),
        ("SignalRfft", True, "Signal library"),
        ("Mine", True, "no such custom operator"),
    ],
)
def test_operators(name, is_custom, kind, subtraction):
    [node] = subtraction.main.nodes
    node.operator, node.is_custom = name, is_custom
    with pytest.raises(InvalidModelError, match=rf"\({name}\)\n.*{kind}"):
        ringlet.compile(subtraction)


def test_options_of_a_newer_schema(subtraction):
    subtraction.main.nodes[0].extras = {extras.UNKNOWN_OPTIONS: {7: b"\1"}}
    with pytest.raises(InvalidModelError, match="options from a newer schema"):
        ringlet.compile(subtraction)


@pytest.mark.parametrize(
    ("marks", "how"),
    [({extras.COMPRESSED_DATA: b"\1"}, "compressed"), ({"external_buffer": 3}, "in another file")],
)
def test_constants_that_cannot_be_read(marks, how, subtraction):
    subtraction.main.inputs.pop().extras = marks
    [diagnostic] = ringlet.verify(subtraction)
    assert diagnostic.tensor == "b" and f"stored {how}" in diagnostic.message


def test_strings():
    b = Builder()
    with pytest.raises(InvalidModelError, match="of type string"):
        ringlet.compile(b.model(b.input([1], "string")))


def test_a_mistyped_name_gets_a_suggestion():
    b = ringlet.Builder()
    model = b.model(b.add("NEG", b.input([1], name="image")))
    with pytest.raises(ringlet.DataError, match='did you mean "image"'):
        ringlet.compile(model).run(imag=[1])
    with pytest.raises(ringlet.OptionError, match='did you mean "image"'):
        ringlet.compile(model, shapes={"imag": [2]})
    with pytest.raises(ringlet.OptionError, match='did you mean "peek"'):
        ringlet.compile(accumulator(), signature="peak")

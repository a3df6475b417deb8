"""What no published model in the corpus has."""

import flatbuffers
import numpy as np
import pytest
from support import oracles
from support.published_schemas import classes, meaning, pack, unpack

from ringlet import formats, storage
from ringlet.errors import FormatError, OptionError
from ringlet.formats import Format, buffers, schema
from ringlet.graph import DType, Graph, Model, Node, Quantization, SparseDimension, Sparsity, Tensor

tflite = classes("tflite")


def again(model, format="tflite"):
    return storage.load(storage.to_bytes(model, format))


def editable(model, format="tflite"):
    return unpack(storage.to_bytes(model, format))


def holding(*tensors):
    return Model([Graph(outputs=list(tensors))])


def lone(operator, **options):
    return Model([Graph(nodes=[Node(operator, [], [], options)])])


def test_a_model_built_in_python_runs(model):
    x = np.array([[1, 2, 3, -4]], np.int8)
    real = model.main.inputs[0].quant.dequantize(x) @ model.main.nodes[0].inputs[1].real_values().T
    [[y]] = oracles.litert(storage.to_bytes(model, "tflite"), [[x]], signature="serve")
    assert y.tolist() == (np.maximum(real, 0) / 0.125 - 3).tolist()


@pytest.mark.parametrize("format", Format)
def test_every_option_of_every_operator(format):
    callee = Graph(name="callee")
    samples = {"str": "text", "bytes": b"\0\1", "graph": callee, "bool": True, "f32": 0.5}

    def sample(field):
        value = [*field.enumeration.values][-1] if field.enumeration else samples.get(field.type, 7)
        value = DType[value] if field.type == "TensorType" else value
        return (value, value) if field.form == "tuple" else value

    def every_option():
        return {
            operator: {name: sample(f) for name, f in schema.table(format, table).fields.items()}
            for operator, table in schema.options_tables(format).items()
            if operator in formats.operator_names(format)
        }

    nodes = [Node(operator, [], [], options) for operator, options in every_option().items()]
    result = again(Model([Graph(nodes=nodes)]), format)
    assert [graph.name for graph in result.graphs] == ["", "callee"]
    samples["graph"] = result.graphs[1]
    assert {node.operator: node.options for node in result.main.nodes} == every_option()


def test_missing_options_take_their_defaults():
    [node] = again(lone("CONV_2D", stride_w=2)).main.nodes
    assert node.options == {**formats.option_defaults("CONV_2D"), "stride_w": 2}


def test_a_table_of_another_operator_is_kept_but_not_believed():
    edited = editable(lone("MUL", fused_activation_function="RELU"))
    edited.operatorCodes[0].builtinCode = edited.operatorCodes[0].deprecatedBuiltinCode = 0
    model = storage.load(pack(edited))
    assert (model.main.nodes[0].operator, model.main.nodes[0].options) == ("ADD", {})
    assert meaning(storage.to_bytes(model, "tflite")) == meaning(pack(edited))


class FutureOptions:
    """A SOFTMAX's beta, and then fields that no schema has yet."""

    def Pack(self, builder):  # noqa: N802
        vector = builder.CreateNumpyVector(np.array([5, -6, 7], np.int64))
        text = builder.CreateString("from the future")
        builder.StartObject(5)
        builder.PrependFloat32Slot(0, 2.0, 0)
        builder.PrependUOffsetTRelativeSlot(1, vector, 0)
        builder.PrependInt64Slot(2, 1 << 40, 0)
        builder.PrependUOffsetTRelativeSlot(3, text, 0)
        builder.PrependInt8Slot(4, 9, 0)
        return builder.EndObject()


@pytest.mark.parametrize(("code", "tag", "name"), [(25, 9, "SOFTMAX"), (300, 200, "BUILTIN_300")])
def test_operators_and_options_from_a_newer_schema(code, tag, name):
    edited = editable(lone("SOFTMAX"))
    edited.operatorCodes[0].builtinCode = code
    edited.operatorCodes[0].deprecatedBuiltinCode = min(code, 127)
    edited.subgraphs[0].operators[0].builtinOptionsType = tag
    edited.subgraphs[0].operators[0].builtinOptions = FutureOptions()
    model = storage.load(pack(edited))
    assert model.main.nodes[0].operator == name

    written = tflite.Model.GetRootAs(storage.to_bytes(again(model, "circle"), "tflite"))
    operator = written.Subgraphs(0).Operators(0)
    assert (written.OperatorCodes(0).BuiltinCode(), operator.BuiltinOptionsType()) == (code, tag)
    table, numbers = operator.BuiltinOptions(), flatbuffers.number_types
    assert table.GetSlot(4, 0, numbers.Float32Flags) == 2
    assert table.GetVectorAsNumpy(numbers.Int64Flags, table.Offset(6)).tolist() == [5, -6, 7]
    assert table.GetSlot(8, 0, numbers.Int64Flags) == 1 << 40
    assert (table.Pos + table.Offset(8)) % 8 == 0
    assert table.String(table.Pos + table.Offset(10)) == b"from the future"
    assert table.GetSlot(12, 0, numbers.Int8Flags) == 9


def test_other_fields_from_a_newer_schema_are_not_dropped(model):
    class FutureBuffer:
        def Pack(self, builder):  # noqa: N802
            builder.StartObject(9)
            builder.PrependInt32Slot(8, 1, 0)
            return builder.EndObject()

    edited = editable(model)
    edited.buffers.append(FutureBuffer())
    with pytest.raises(FormatError, match=r"newer schema \(in Buffer\)"):
        again(storage.load(pack(edited)))


@pytest.mark.parametrize(
    ("dtype", "values", "stored"),
    [
        (DType.INT4, [1, -2, -8], b"\xe1\x08"),
        (DType.UINT4, [15, 1], b"\x1f"),
        (DType.INT2, [1, -1, -2, 0, 1], b"\x2d\x01"),
    ],
)
def test_narrow_integers_are_packed(dtype, values, stored):
    model = holding(Tensor("t", dtype, (len(values),), data=np.array(values, dtype.numpy)))
    assert bytes(editable(model).buffers[1].data) == stored
    assert again(model).main.outputs[0].data.tolist() == values


def test_litert_reads_int4_alike():
    values = np.arange(-8, 7, dtype=np.int8).reshape(3, 5)
    packed = Tensor("packed", DType.INT4, (3, 5), Quantization(1), values)
    real = Tensor("real", DType.FLOAT32, (3, 5))
    model = Model([Graph([], [real], [Node("DEQUANTIZE", [packed], [real])])])
    [[result]] = oracles.litert_reference(storage.to_bytes(model, "tflite"), [[]])
    assert result.tolist() == values.tolist()


def test_uint4_changes_its_number_with_the_format():
    model = holding(Tensor("t", DType.UINT4, (2,)))
    assert [editable(model, format).subgraphs[0].tensors[0].type for format in Format] == [20, -1]


@pytest.mark.parametrize("index_type", [np.uint8, np.uint16, np.int32])
def test_sparse_constants(index_type):
    rows = SparseDimension(0, np.array([0, 1, 3], index_type), np.array([2, 0, 1], index_type))
    sparsity = Sparsity((0, 1), (), (SparseDimension(2), rows))
    sparse = Tensor("sparse", DType.FLOAT32, (2, 3), data=np.float32([1, 2, 3]), sparsity=sparsity)
    dense = Tensor("dense", DType.FLOAT32, (2, 3))
    model = again(Model([Graph([], [dense], [Node("DENSIFY", [sparse], [dense])])]), "circle")
    assert model.main.nodes[0].inputs[0].sparsity.dimensions[1].indices.dtype == index_type
    [[result]] = oracles.litert_reference(storage.to_bytes(model, "tflite"), [[]])
    assert result.tolist() == [[0, 0, 1], [2, 3, 0]]


def test_blockwise_scales_are_followed_when_tensors_move(model):
    model.main.declared = [Tensor("unused", DType.BOOL, ()), Tensor.constant("s", np.float16([2]))]
    edited = editable(model)
    quantization = edited.subgraphs[0].tensors[3].quantization = tflite.QuantizationParametersT()
    quantization.detailsType = tflite.QuantizationDetails.BlockwiseQuantization
    quantization.details = tflite.BlockwiseQuantizationT(scales=1, zeroPoints=-1, blockSize=32)
    model = storage.load(pack(edited))
    assert meaning(storage.to_bytes(model, "tflite")) == meaning(pack(edited))

    model = model.copy()
    model.main.forget_unused_tensors()
    tensors = editable(model, "circle").subgraphs[0].tensors
    quantization = tensors[1].quantization
    assert quantization.detailsType == classes("circle").QuantizationDetails.BlockwiseQuantization
    assert (tensors[quantization.details.scales].name, quantization.details.zeroPoints) == (
        b"s",
        -1,
    )


def test_incomplete_quantization_is_kept_as_it_is():
    ranged = Tensor("a", DType.FLOAT32, (), observed_range=(np.float32([-1]), np.float32([2])))
    uneven = Tensor("b", DType.INT8, (2,), Quantization([1, 2], [3]))
    a, b = again(holding(ranged, uneven), "circle").main.outputs
    assert (a.quant, np.ravel(a.observed_range).tolist()) == (None, [-1, 2])
    assert b.quant == uneven.quant


def test_equal_data_is_stored_once_but_state_is_not_shared():
    tensors = [Tensor.constant(name, np.ones(4, np.float32)) for name in "abc"]
    tensors[2].is_variable = True
    a, b, c = (tensor.buffer for tensor in editable(holding(*tensors)).subgraphs[0].tensors)
    assert a == b != c


def test_a_constant_without_elements_stays_a_constant():
    x, y = Tensor("x", DType.FLOAT32, (0,)), Tensor("y", DType.FLOAT32, ())
    shape = Tensor.constant("shape", np.zeros(0, np.int32))
    [node] = again(Model([Graph([x], [y], [Node("RESHAPE", [x, shape], [y])])])).main.nodes
    assert [tensor.is_constant for tensor in node.inputs] == [False, True]


def test_names_that_are_no_utf8(model):
    edited = editable(model)
    edited.subgraphs[0].tensors[0].name = b"caf\xe9"
    assert editable(storage.load(pack(edited))).subgraphs[0].tensors[0].name == b"caf\xe9"


def test_any_appendix_is_kept(model):
    model.appendix = b"\0\0not a zip PK\x05\x06" + bytes(range(40))
    assert again(model).appendix == model.appendix


def test_buffers_outside_the_flatbuffer(model, monkeypatch):
    model.appendix = b"after"
    inline = storage.to_bytes(model, "tflite")
    monkeypatch.setattr(buffers, "MAX_INLINE_DATA", 0)
    outside = storage.to_bytes(model, "tflite")
    monkeypatch.undo()
    _, weights, note = unpack(outside).buffers
    assert weights.offset > 1 and weights.offset % 16 == 0 and bytes(note.data) == b"hello"
    assert storage.to_bytes(storage.load(outside), "tflite") == inline
    runs = [[np.int8([[1, 2, 3, -4]])]]
    np.testing.assert_equal(oracles.litert(outside, runs), oracles.litert(inline, runs))


def test_old_circle_files():
    old = classes("circle", "v0_6")
    edited = old.ModelT.InitFromPackedBuf(storage.to_bytes(lone("INSTANCE_NORM"), "circle"), 0)
    edited.operatorCodes[0].builtinCode = 0
    edited.subgraphs[0].dataFormat = old.DataFormat.CHANNELS_FIRST
    model = storage.load(pack(edited, "circle"))
    assert model.main.nodes.pop().operator == "INSTANCE_NORM"
    assert old.Model.GetRootAs(storage.to_bytes(model, "circle")).Subgraphs(0).DataFormat() == 1
    with pytest.raises(FormatError, match=r"subgraph 0: \.tflite has no field data_format"):
        again(model)


def with_weights(dtype, scales):
    weights = Tensor("w", dtype, (2, 2), Quantization(scales), np.ones((2, 2), dtype.numpy))
    return Model([Graph(nodes=[Node("FULLY_CONNECTED", [None, weights], [])])])


@pytest.mark.parametrize(
    ("model", "format", "message"),
    [
        (lone("RMS_NORM"), Format.TFLITE, "RMS_NORM"),
        (lone("BUILTIN_-40"), Format.TFLITE, "no such operator"),
        (lone("FULLY_CONNECTED", weights_format="SHUFFLED16x1FLOAT32"), Format.TFLITE, "SHUFFLED"),
        (lone("FULLY_CONNECTED", quant_spec=b"?"), Format.CIRCLE, "quant_spec"),
        (lone("CAST", out_data_type=DType.INT2), Format.CIRCLE, "INT2"),
        (holding(Tensor("t", DType.MXFP4, ())), Format.TFLITE, '"t".*MXFP4'),
        (holding(Tensor("t", DType.INT2, ())), Format.CIRCLE, '"t".*INT2'),
        (with_weights(DType.UINT8, [1, 2]), Format.TFLITE, '"w" is uint8 per channel'),
        (with_weights(DType.INT16, [1]), Format.TFLITE, '"w" holds int16 weights'),
    ],
)
def test_what_only_one_format_holds(model, format, message, tmp_path):
    with pytest.raises(FormatError, match=f"{message}.*save the model as .{format.other}"):
        model.save(tmp_path / f"model.{format}")
    assert not list(tmp_path.iterdir())
    assert again(model, format.other).graphs


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lone("CONV2D"), "no builtin operator has this name"),
        (lone("CONV_2D", stride=2), 'operator 0 "CONV_2D": there is no option "stride".*stride_w'),
        (lone("RELU", alpha=1), "takes none"),
        (lone("CONV_2D", padding="same"), "use SAME or VALID"),
        (lone("CONV_2D", padding=1), "would mean VALID"),
        (lone("CONV_2D", stride_w=1.5), "stride_w cannot be stored"),
        (lone("CONV_2D", stride_w=1 << 31), "stride_w cannot be stored"),
        (lone("MEAN", keep_dims="no"), "keep_dims cannot be stored"),
        (lone("RESHAPE", new_shape=3), "vector of i32"),
        (lone("VAR_HANDLE", container=3), "give str"),
        (lone("WHILE"), "cond_subgraph is missing"),
        (lone("CALL", subgraph=1), "set it to a Graph"),
        (holding(Tensor("t", DType.INT8, (2,), data=np.zeros(2))), "its data is float64"),
        (holding(Tensor("t", DType.INT8, (3,), data=np.int8([1]))), r"its data is int8\[1\]"),
        (holding(Tensor("t", DType.INT4, (1,), data=np.int8([8]))), "outside -8 to 7"),
        (Model([]), "no subgraph"),
    ],
)
def test_mistakes_in_a_built_model(model, message):
    with pytest.raises(FormatError, match=message):
        again(model)


def test_a_signature_that_has_lost_its_tensor(model):
    model.signatures[0].outputs["out"] = Tensor("stray", DType.INT8, ())
    with pytest.raises(FormatError, match='signature "serve": "out" is not in its graph'):
        again(model)


def test_the_suffix_decides_what_is_written_and_the_content_what_is_read(model, tmp_path):
    model.save(tmp_path / "a.CIRCLE")
    misnamed = (tmp_path / "a.CIRCLE").rename(tmp_path / "a.tflite")
    assert formats.identify(misnamed.read_bytes()) is Format.CIRCLE
    assert storage.load(misnamed).metadata == model.metadata
    with pytest.raises(OptionError, match=r"end the name with \.tflite or \.circle"):
        model.save(tmp_path / "a.onnx")

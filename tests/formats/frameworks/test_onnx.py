"""ONNX files from torch's exporter and the onnx package, against onnx's reference evaluator."""

import json
import warnings

import ml_dtypes
import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import embcli
from embcli.core import limits
from tests.formats import damage
from tests.formats.frameworks.files import onnx_graph, onnx_lookup, onnx_model
from tests.support import imported_by, run, same_bits
from tests.tiny_models import values

TABLE, IDS = values(7, 6), np.arange(7)
GATHER = ("Gather", "table input_ids", "y")
SCALES = np.abs(values(7, 6, seed=1)) + np.float32(0.1)


@pytest.fixture
def saved(write):
    return lambda model: write("m.onnx", model.SerializeToString())


def table_in(path, **options):
    with embcli.open_table(path, **options) as table:
        whole = table.matrix.to_array()
        assert same_bits(table.lookup([5, 0, 5]), whole[[5, 0, 5]])
        return whole


def evaluated(model):
    return ReferenceEvaluator(model).run(None, {"input_ids": IDS})[0].astype(np.float32)


def codes(dtype, shape=(7, 6)):
    low, high = (-8, 8) if np.dtype(dtype).name.startswith(("int", "float")) else (0, 16)
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


class Tagger(torch.nn.Module):
    """The table that the words go into has the least likely name, and is not the largest."""

    def __init__(self):
        super().__init__()
        self.a, self.embedding, self.kinds = (torch.nn.Embedding(n, 4) for n in (6, 9, 6))
        self.out = torch.nn.Linear(4, 6, bias=False)

    def forward(self, words, token_type_ids):
        rows = self.a(words.long().reshape(-1, 3)) + self.embedding(torch.arange(words.shape[0]))
        return self.out(rows + self.kinds(token_type_ids))


def test_the_table_of_a_torch_export_is_the_one_that_reads_the_input(tmp_path):
    model, ids, path = Tagger(), torch.tensor([0, 1, 2]), tmp_path / "m.onnx"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that this exporter is the older one
        names = {"input_names": ["x", "token_type_ids"], "dynamic_axes": {"x": [0]}}
        torch.onnx.export(model, (ids.int(), ids), path, dynamo=False, **names)
    assert same_bits(table_in(path), model.a.weight.detach())
    assert same_bits(table_in(path, tensor="kinds"), model.kinds.weight.detach())
    assert run("check", path).ok().err == ""


class LanguageModel(torch.nn.Module):
    """Two of its other layers also have 7 rows or 7 columns."""

    def __init__(self, is_tied):
        super().__init__()
        self.table = torch.nn.Embedding(7, 4)
        self.layers = torch.nn.Sequential(*(torch.nn.Linear(*n) for n in ((4, 7), (7, 4), (4, 7))))
        if is_tied:
            self.layers[2].weight = self.table.weight

    def forward(self, ids):
        return self.layers(self.table(ids)).log_softmax(-1)


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize(("shape", "folds"), [((2, 3), True), ((2, 3), False), ((3,), True)])
def test_the_head_has_a_row_for_each_token_however_it_is_stored(tmp_path, is_tied, shape, folds):
    model, ids, path = LanguageModel(is_tied), torch.zeros(shape, dtype=int), tmp_path / "m.onnx"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, (ids,), path, dynamo=False, do_constant_folding=folds)
    assert same_bits(table_in(path, tensor="head"), model.layers[2].weight.detach())
    assert same_bits(table_in(path), model.table.weight.detach())
    assert f"tied head {'yes' if is_tied else 'no'}:" in " ".join(run("info", path).out.split())


def test_an_inner_layer_with_a_row_for_each_token_is_no_head(saved):
    nodes = [("Gather", "table input_ids", "x"), ("MatMul", "x a", "h"), ("MatMul", "h b", "y")]
    path = saved(onnx_model(nodes, {"table": TABLE, "a": values(6, 7), "b": SCALES}))
    run("lookup", path, 0, "--tensor", "head").fails("found no output head", "linear layer")


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64, ml_dtypes.bfloat16])
@pytest.mark.parametrize("form", ["raw", "typed", "constant"])
def test_every_way_to_store_values(saved, dtype, form):
    table = TABLE.astype(dtype)
    tensor = numpy_helper.from_array(table, "table")
    if form == "typed":
        tensor = helper.make_tensor("table", tensor.data_type, table.shape, table.ravel())
        assert not tensor.raw_data
    nodes = [("Constant", "", "table", {"value": tensor})] if form == "constant" else []
    path = saved(onnx_model([*nodes, GATHER], {} if nodes else {"table": tensor}))
    assert same_bits(table_in(path), table.astype(np.float64))
    assert embcli.open_table(path).dtype == np.dtype(dtype).name


@pytest.mark.parametrize("operator", ["Identity", "Cast", "Transpose"])
def test_a_table_behind_another_operator(saved, operator):
    settings = {"to": TensorProto.FLOAT} if operator == "Cast" else {}
    stored = TABLE.T.copy() if operator == "Transpose" else TABLE
    model = onnx_model([(operator, "w", "table", settings), GATHER], {"w": stored, "emb": SCALES})
    assert same_bits(table_in(saved(model)), evaluated(model))


def test_a_gather_in_both_branches_of_an_if(saved):
    branches = {f"{side}_branch": onnx_graph([GATHER], {}) for side in ("then", "else")}
    tensors = {"table": TABLE, "emb": SCALES, "c": np.array(True)}
    assert same_bits(table_in(saved(onnx_model([("If", "c", "z", branches)], tensors))), TABLE)


def test_two_inputs_with_a_table_each_call_for_a_choice(saved):
    nodes = [("Gather", "a user", "u"), ("Gather", "embedding item", "i"), ("Mul", "u i", "y")]
    path = saved(onnx_model(nodes, {"a": TABLE, "embedding": SCALES}, ("user", "item")))
    run("lookup", path, 0).fails("2 tables that could be", "--tensor")
    assert same_bits(table_in(path, tensor="a"), TABLE)


def test_columns_of_one_input_with_an_offset_are_followed(saved):
    nodes = [
        ("Gather", "input_ids one", "column", {"axis": 1}),
        ("Add", "one column", "shifted"),
        ("Gather", "a shifted", "u"),
        ("Gather", "b pos_item", "y"),
    ]
    tensors = {"a": TABLE, "b": SCALES, "one": np.array(1)}
    path = saved(onnx_model(nodes, tensors, ("input_ids", "pos_item")))
    run("lookup", path, 0).fails("a [7, 6] and b [7, 6]")


def test_where_inputs_have_no_telling_names_the_tables_names_decide(saved):
    nodes = [("Gather", "token_type_embeddings.weight x1", "u"), ("Gather", "a x0", "y")]
    tensors = {"token_type_embeddings.weight": SCALES, "a": TABLE}
    result = run("lookup", saved(onnx_model(nodes, tensors, ("x0", "x1"))), 2, "--format", "json")
    assert same_bits(result.json()[0]["vector"], TABLE[2])


def test_a_model_that_looks_nothing_up_has_no_token_table(saved):
    path = saved(onnx_model([("MatMul", "input_ids w", "y")], {"w": TABLE}))
    run("lookup", path, 0).fails("has no token table", "--tensor")
    assert same_bits(table_in(path, tensor="w"), TABLE)


@pytest.mark.parametrize(
    "dtype", [np.uint8, np.int8, ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float8_e4m3fn]
)
@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((), {}),
        ((7,), {"axis": 0}),
        ((6,), {}),
        ((7, 2), {"block_size": 4}),
        ((7, 3), {"block_size": 2, "axis": -1}),
        ((4, 6), {"block_size": 2, "axis": 0}),
    ],
)
def test_a_table_that_is_dequantised_before_the_gather(saved, dtype, shape, settings):
    scales = SCALES.ravel()[: int(np.prod(shape))].reshape(shape)
    zeros = np.zeros(shape, dtype) if dtype is ml_dtypes.float8_e4m3fn else codes(dtype, shape)
    tensors = {"q": codes(dtype), "s": scales, "z": np.asarray(zeros)}
    model = onnx_model([("DequantizeLinear", "q s z", "table", settings), GATHER], tensors)
    assert same_bits(table_in(saved(model)), evaluated(model))


@pytest.mark.parametrize("scale", [np.float32(0.3), np.float16(0.3)])
def test_rows_that_are_dequantised_after_the_gather(saved, scale):
    nodes = [("Gather", "w_quantized input_ids", "g"), ("DequantizeLinear", "g s z", "y")]
    tensors = {"w_quantized": codes(np.uint8), "s": np.array(scale), "z": np.array(7, np.uint8)}
    model = onnx_model(nodes, tensors)
    assert same_bits(table_in(saved(model), tensor="w"), evaluated(model))


@pytest.mark.parametrize("has_zero_points", [False, True])
def test_onnx_runtimes_blocks_of_packed_codes(saved, has_zero_points):
    """The layout was checked against ONNX Runtime, which the tests do not install."""
    wide, zeros, scales = codes(np.uint8, (7, 48)), codes(np.uint8, (7, 4)), SCALES[:, :3].copy()
    tensors = {"s": scales} | {
        name: each[:, ::2] | each[:, 1::2] << 4 for name, each in (("q", wide), ("z", zeros))
    }
    inputs = "q input_ids s" + " z" * has_zero_points
    model = onnx_model([("GatherBlockQuantized", inputs, "y", {"block_size": 16})], tensors)
    centred = wide.astype(np.float32) - (zeros[:, :3].repeat(16, 1) if has_zero_points else 8)
    assert same_bits(table_in(saved(model)), centred * scales.repeat(16, 1))


@pytest.mark.parametrize(
    "nodes",
    [
        [("Gather", "emb input_ids", "g"), ("Cast", "g", "c", {"to": 1}), ("Mul", "c s", "y")],
        [("Cast", "emb", "c", {"to": 1}), ("Mul", "c s", "table"), GATHER],
        [("Abs", "s", "t"), ("DequantizeLinear", "emb t", "table"), GATHER],
        [("Gather", "emb input_ids", "g"), ("DequantizeLinear", "g rows", "y", {"axis": 0})],
    ],
)
def test_codes_that_cannot_be_decoded_are_never_shown(saved, nodes):
    tensors = {"emb": codes(np.int8), "s": np.array(0.5, np.float32), "rows": SCALES[:, 0].copy()}
    path = saved(onnx_model(nodes, tensors))
    for choice in ([], ["--tensor", "emb"]):
        run("lookup", path, 0, *choice).fails("is quantised", "int8 codes")


def cast(given, output, dtype):
    return "Cast", given, output, {"to": helper.np_dtype_to_tensor_dtype(np.dtype(dtype))}


def there_and_back(factors, **settings):
    return [
        ("QuantizeLinear", f"w {factors}", "q", settings),
        ("DequantizeLinear", f"q {factors}", "table", settings),
        GATHER,
    ]


ON_THE_WAY = {
    "w": TABLE,
    "wide": TABLE.T.copy(),
    "q8": codes(np.int8),
    "s": np.array(0.07, np.float32),
    "tiny": np.array(0.003, np.float32),
    "z": np.array(3, np.int8),
    "z4": np.array(1, ml_dtypes.int4),
    "z8": np.array(0, ml_dtypes.float8_e4m3fn),
    "rows": SCALES[:, 0] / 9,
    "blocks": SCALES[:, :3] / 9,
    "one": np.array(1),
    "zero": np.array(0),
    "shape": np.array([7, 6]),
    "flat": TABLE.ravel(),
}


def model_with(nodes):
    used = {name for node in nodes for name in node[1].split()}
    model = onnx_model(nodes, {name: ON_THE_WAY[name] for name in ON_THE_WAY if name in used})
    model.opset_import[0].version = 23
    return model


@pytest.mark.parametrize(
    "nodes",
    [
        *map(there_and_back, ["s", "s z", "tiny z", "s z4"]),
        there_and_back("rows", axis=0),
        there_and_back("blocks", block_size=2),
        [
            ("QuantizeLinear", "w s", "table", {"output_dtype": TensorProto.INT8}),
            ("Gather", "table input_ids", "g"),
            ("DequantizeLinear", "g s", "y"),
        ],
        [("DequantizeLinear", "q8 s", "table", {"output_dtype": TensorProto.FLOAT16}), GATHER],
        [("DequantizeLinear", "q8 s", "d"), cast("d", "table", np.float16), GATHER],
        [cast("w", "half", np.float16), cast("half", "table", np.float32), GATHER],
        [cast("wide", "c", ml_dtypes.bfloat16), ("Transpose", "c", "table"), GATHER],
        [("Gather", "wide input_ids", "g", {"axis": 1}), ("Transpose", "g", "y")],
        [
            ("Less", "input_ids zero", "negative"),
            ("Add", "input_ids one", "wrapped"),
            ("Where", "negative wrapped input_ids", "ids"),
            ("Gather", "w ids", "y"),
        ],
    ],
)
def test_each_step_before_the_lookup_is_computed(saved, nodes):
    assert same_bits(table_in(saved(model_with(nodes))), evaluated(model_with(nodes)))


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ([("Mul", "s w", "table"), GATHER], "with Mul"),
        ([("Tanh", "w", "t"), ("Identity", "t", "table"), GATHER], "with Tanh"),
        ([("Concat", "w w", "table", {"axis": 0}), GATHER], "with Concat"),
        ([("Reshape", "flat shape", "table"), GATHER], "with Reshape"),
        ([("Identity", "w", "table", {"domain": "custom"}), GATHER], "with custom.Identity"),
        ([cast("w", "i", np.int32), cast("i", "table", np.float32), GATHER], "a cast to int32"),
        (there_and_back("s z8"), "quantisation to float8"),
        ([cast("s", "h", np.float16), ("DequantizeLinear", "q8 h", "table"), GATHER], "quantised"),
        ([("Add", "input_ids one", "ids"), ("Gather", "w ids", "y")], "--tensor w"),
    ],
)
def test_any_other_step_is_refused(saved, nodes, cause):
    run("lookup", saved(model_with(nodes)), 0).fails(cause)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_gather_inside_local_functions(saved, axis):
    gather, call = helper.make_node("Gather", ["a", "b"], ["c"]), helper.make_node
    gather.attribute.add(name="axis", ref_attr_name="along", type=onnx.AttributeProto.INT)
    inner = call("Inner", ["b", "a"], ["y"], domain="local", along=axis)
    nodes = [("Outer", "input_ids w", "y", {"domain": "local"})]
    model = onnx_model(nodes, {"embedding": SCALES, "w": TABLE.T.copy() if axis else TABLE})
    model.opset_import.append(helper.make_opsetid("local", 1))
    for name, node, output, attributes in (
        ("Inner", gather, "c", ["along"]),
        ("Outer", inner, "y", []),
    ):
        model.functions.append(
            helper.make_function(
                "local", name, ["a", "b"], [output], [node], model.opset_import, attributes
            )
        )
    assert same_bits(table_in(saved(model)), evaluated(model).T if axis else evaluated(model))
    model.functions[1].node[0].op_type = "Outer"
    run("lookup", saved(model), 0).fails(limits.ONNX_DEPTH.name)


def with_external_data(folder, location):
    model = onnx_model([GATHER], {"first": SCALES, "table": TABLE})
    folder.mkdir()
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="w", size_threshold=0)
    model = onnx.load(folder / "m.onnx", load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


@pytest.mark.parametrize("location", ["w", "./w"])
def test_external_data(tmp_path, location):
    path = with_external_data(tmp_path / "model", location)
    assert same_bits(table_in(path), TABLE)
    run("lookup", "-", 0, stdin=path.read_bytes()).fails("is kept in 'w'", "pipe")
    (path.parent / "w").write_bytes(bytes(200))
    run("lookup", path, 0).fails("cut short")
    (path.parent / "w").unlink()
    run("lookup", path, 0).fails("is kept in 'w', which is not there")


@pytest.mark.parametrize("location", ["../w", "a/../../w", "{}/w", "..\\w"])
def test_external_data_must_stay_in_the_folder(tmp_path, location):
    path = with_external_data(tmp_path / "model", location.format(tmp_path))
    (path.parent / "w").rename(tmp_path / "w")
    run("lookup", path, 0).fails("outside its folder")


def test_limits(saved, monkeypatch):
    graph = onnx_graph([GATHER], {})
    for _ in range(limits.ONNX_DEPTH.most):
        graph = onnx_graph([("If", "c", "z", {"then_branch": graph})], {})
    path = saved(onnx_model([("If", "c", "z", {"then_branch": graph})], {"table": TABLE}))
    run("lookup", path, 0).fails(limits.ONNX_DEPTH.name)
    monkeypatch.setattr(limits, "ONNX_FIELDS", limits.ONNX_FIELDS._replace(most=10))
    run("lookup", path, 0).fails(limits.ONNX_FIELDS.name)


def test_damaged_files():
    tensors = {"q": codes(ml_dtypes.int4), "s": SCALES[:, :2].copy(), "w": TABLE}
    model = onnx_model([("DequantizeLinear", "q s", "table", {"block_size": 4}), GATHER], tensors)
    data = model.SerializeToString()
    model.ClearField("opset_import")
    assert damage.cuts_accepted(data, "onnx") == [model.ByteSize()]
    assert damage.mutations_refused(data, "onnx") > 20


def test_a_lookup_needs_no_onnx_package(saved):
    modules = imported_by("lookup", saved(onnx_lookup(TABLE)), 0)
    assert "numpy" in modules
    assert not modules & {"onnx", "google", "torch"}


def test_a_real_export_holds_the_table_of_its_model(hub_model, cache_dir):
    original = embcli.open_table(hub_model("sentence-transformers/all-MiniLM-L6-v2"))
    try:
        exported = embcli.open_table("hf:Xenova/all-MiniLM-L6-v2")
    except embcli.EmbcliError as error:
        if "onnx" in str(error).lower() or "no weights" in str(error):
            raise
        pytest.skip(f"the hub did not serve the export: {error.cause}")
    words = ["king", "##ing", "[SEP]"]
    assert same_bits(exported.lookup(words), original.lookup(words))
    assert (exported.shape, exported.padding_idx) == (original.shape, 0)
    quantised = "hf:Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx"
    rows = json.loads(run("lookup", quantised, *words, "--format", "json").ok().out)
    step = np.abs(original.matrix.to_array()).max() / 127
    error = np.abs([row["vector"] for row in rows] - original.lookup(words)).max()
    assert 0 < error < 0.51 * step


def test_constant_indices_are_not_audited_as_a_table(saved):
    indices = (
        "Constant",
        "",
        "/embeddings/Constant",
        {"value": numpy_helper.from_array(IDS[None])},
    )
    assert run("check", saved(onnx_model([indices, GATHER], {"table": TABLE}))).ok().err == ""

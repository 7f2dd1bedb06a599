import json
import math

import numpy as np
import pytest
import torch
from torch import nn

from embcli.commands.trace.tracer import Tracer
from embcli.core.batch import Batch
from embcli.core.matrix import Matrix
from embcli.core.table import Table
from embcli.nn.tagger_shape import TaggerShape
from tests.support import SAMPLES, TINY, run, same_bits, save_table

ITEMS = (0, 1, 2, 3, 1)


def trace(*args):
    data = run("trace", *args, "--format", "json").ok().json()
    return data, {stage["name"]: np.array(stage["values"]) for stage in data["stages"]}


@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("both_ways", [False, True])
def test_the_tagger_equals_a_plain_script(layers, both_ways):
    torch.manual_seed(7)
    embedding = nn.Embedding(4, 5, padding_idx=0)
    lstm = nn.LSTM(5, 5, layers, batch_first=True, bidirectional=both_ways)
    linear = nn.Linear(10 if both_ways else 5, 3)
    with torch.no_grad():
        vectors = embedding(torch.tensor([ITEMS]))
        states = lstm(vectors)[0]
        scores = linear(states)

    options = ["--dim", 5, "--seed", 7, "--layers", layers, *["--bidirectional"] * both_ways]
    data, values = trace(TINY, *ITEMS, *options)
    assert [(s["name"], s["shape"], s["dtype"], s["device"]) for s in data["stages"]] == [
        ("input", [1, 5], "int64", "cpu"),
        ("embedding", [1, 5, 5], "float32", "cpu"),
        ("lstm", [1, 5, 10 if both_ways else 5], "float32", "cpu"),
        ("linear", [1, 5, 3], "float32", "cpu"),
    ]
    assert values["input"].tolist() == [list(ITEMS)]
    for name, expected in (("embedding", vectors), ("lstm", states), ("linear", scores)):
        assert same_bits(values[name], expected.numpy())


@pytest.mark.parametrize(("rows", "dim"), [(1, 1), (3, 3), (4, 4), (700_001, 3)])
def test_seeding_follows_a_fresh_table_of_any_size(rows, dim):
    torch.manual_seed(0)
    embedding, lstm = nn.Embedding(rows, dim), nn.LSTM(dim, dim, batch_first=True)
    expected = lstm(embedding(torch.tensor([[rows - 1]])))[0].detach()
    _, values = trace(f"random:{rows}", rows - 1, "--dim", dim)
    np.testing.assert_allclose(values["lstm"], expected, atol=1e-6)


def test_a_stored_table_takes_no_random_numbers(tmp_path):
    path = save_table(tmp_path / "t.safetensors", [[1, 2], [3, 4]])
    torch.manual_seed(3)
    lstm, linear = nn.LSTM(2, 2, batch_first=True), nn.Linear(2, 4)
    expected = linear(lstm(torch.tensor([[[3.0, 4.0], [1.0, 2.0]]]))[0]).detach()
    _, values = trace(path, 1, 0, "--seed", 3, "--tags", 4)
    np.testing.assert_allclose(values["linear"], expected, atol=1e-6)


@pytest.mark.parametrize("model", [["--bidirectional"], ["--arch", "transformer"]])
@pytest.mark.parametrize("source", [TINY, "random:4"])
def test_added_padding_changes_nothing(source, model):
    data, together = trace(source, "[[1, 2, 3], [2, 1]]", *model)
    _, alone = trace(source, 2, 1, *model)
    last = data["stages"][-1]["name"]
    assert data["mask"] == [[1, 1, 1], [1, 1, 0]]
    np.testing.assert_allclose(together[last][1, :2], alone[last][0], atol=1e-5)


@pytest.mark.parametrize(("dim", "heads"), [(512, 8), (5, 5), (11, 1), (12, 6)])
def test_the_transformer_equals_a_plain_script(dim, heads):
    torch.manual_seed(0)
    embedding = nn.Embedding(4, dim, padding_idx=0)
    layers = [nn.TransformerEncoderLayer(dim, heads, 4 * dim, batch_first=True) for _ in range(2)]
    ids = torch.tensor([ITEMS])
    positions = [
        [(math.cos if i % 2 else math.sin)(pos / 10000 ** (i // 2 * 2 / dim)) for i in range(dim)]
        for pos in range(5)
    ]
    states = embedding(ids) * math.sqrt(dim) + torch.tensor(positions)

    data, values = trace(TINY, *ITEMS, "--dim", dim, "--arch", "transformer")
    assert list(values) == ["input", "embedding", "scaled", "positions", "encoder_1", "encoder_2"]
    np.testing.assert_allclose(values["positions"], states.detach(), atol=1e-5)
    for layer in layers:
        states = layer.eval()(states, src_key_padding_mask=ids == 0)
    np.testing.assert_allclose(values["encoder_2"], states.detach(), atol=1e-3)
    distance = data["repeat"]["distance"]
    assert distance["embedding"] == distance["scaled"] == 0 < distance["positions"]


def test_a_sequence_of_padding_alone_gives_numbers():
    _, values = trace(TINY, 0, 0, "--arch", "transformer")
    assert np.isfinite(values["encoder_2"]).all()


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16"])
@pytest.mark.parametrize("arch", ["lstm", "transformer"])
@pytest.mark.parametrize("items", ["[[1, 2], [3]]", "[[1, 2]]"])
def test_the_layers_follow_the_table_s_type(dtype, arch, items):
    data, values = trace(TINY, items, "--dtype", dtype, "--arch", arch)
    _, exact = trace(TINY, items, "--arch", arch)
    last = data["stages"][-1]
    assert last["dtype"] == dtype
    np.testing.assert_allclose(values[last["name"]], exact[last["name"]], atol=0.2)


def test_only_the_rows_of_the_batch_are_read():
    class Huge(Matrix):
        shape, dtype = (10**10, 4), "float32"

        def rows(self, ids):
            assert len(ids) == 2
            return np.repeat(ids[:, None] % 7, 4, axis=1).astype(np.float32)

    batch, mask = Batch.of([[10**10 - 1, 5, 5]]).padded(None)
    tracer = Tracer(Table(Huge()), batch, mask, torch.device("cpu"))
    stages = tracer.new_tagger(TaggerShape(4, 3, 1, False), seed=0)
    assert stages[1].values[0, :, 0].tolist() == [(10**10 - 1) % 7, 5, 5]


def test_an_item_with_no_row_runs_as_zeros():
    _, values = trace(TINY, "the", "zebra", "--missing", "zero")
    assert values["input"].tolist() == [[1, -1]]
    assert not values["embedding"][0, 1].any()


def test_the_example_has_a_repeat_and_the_report_says_so():
    text = " ".join(run("trace", TINY).ok().out.split())
    assert "ID 1 (the), at positions 0 and 3, has one vector after the lookup" in text
    assert "untrained" in text
    assert "no later stage tells" in " ".join(run("trace", TINY, "[[1], [1]]").ok().out.split())
    assert run("trace", TINY, "--format", "tsv").tsv()[0] == ["name", "shape", "dtype", "device"]


@pytest.mark.parametrize(
    ("args", "fragment"),
    [
        (["--arch", "transformer", "--tags", 3], "--tags can have no effect"),
        (["--arch", "transformer", "--bidirectional"], "--bidirectional can have no effect"),
        (["--heads", 2], "--heads can have no effect"),
        (["--arch", "transformer", "--heads", 3], "does not divide"),
        (["--dim", 100_000], "past the limit"),
        (["--tags", 10**12], "past the limit"),
        (["--arch", "transformer", ",".join(["1"] * 7000)], "in attention"),
        (["--device", "abacus"], "not available"),
        (["[[1], []]"], "sequence 1 is empty"),
        (["-"], "no items"),
    ],
)
def test_mistakes(args, fragment):
    run("trace", TINY, *args).fails(fragment)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    path = tmp_path_factory.mktemp("trace") / "trained.safetensors"
    run("train", SAMPLES / "vocab.txt", SAMPLES / "tagged.txt", "-o", path).ok()
    return path


def test_a_trained_tagger_tells_a_noun_from_a_verb(trained):
    data, _ = trace(trained, "--text", "she saw the saw .", "we park")
    assert data["trained"]
    assert data["predicted_tags"] == [
        ["PRON", "VERB", "DET", "NOUN", "PUNCT"],
        ["PRON", "VERB", None, None, None],
    ]
    assert "untrained" not in run("trace", trained).ok().out
    assert "untrained" in run("trace", trained, "--arch", "transformer").ok().out


@pytest.mark.parametrize("option", [["--layers", 1], ["--tags", 3], ["--seed", 0]])
def test_a_trained_tagger_has_its_own_shape(trained, option):
    run("trace", trained, *option).fails(f"{option[0]} can have no effect", "trained tagger")


@pytest.mark.parametrize(
    "damage",
    [
        {"layers": 2},
        {"layers": 10**9},
        {"layers": "1"},
        {"bidirectional": True},
        {"tags": ["A"]},
        {"tags": [1] * 11},
        "{",
        "tagger.linear.bias",
    ],
)
def test_a_damaged_tagger_is_an_error_and_its_table_still_opens(trained, tmp_path, damage):
    from safetensors import safe_open
    from safetensors.numpy import load_file, save_file

    tensors, metadata = load_file(trained), safe_open(trained, "np").metadata()
    if isinstance(damage, dict):
        metadata["embcli.tagger"] = json.dumps(json.loads(metadata["embcli.tagger"]) | damage)
    elif tensors.pop(damage, None) is None:
        metadata["embcli.tagger"] = damage
    save_file(tensors, path := tmp_path / "damaged.safetensors", metadata)
    run("trace", path).fails("damaged tagger")
    assert run("lookup", path, "cat").tsv() == run("lookup", trained, "cat").tsv()


@pytest.mark.parametrize("arch", ["lstm", "transformer"])
def test_json_gives_the_width(arch):
    assert trace(TINY, "--dim", 6, "--arch", arch)[0]["dim"] == 6


def test_nan_is_not_taken_for_sameness(tmp_path):
    path = save_table(tmp_path / "nan.safetensors", [[1, 2], [np.nan, 1]])
    said = " ".join(run("trace", path, 1, 0, 1).ok().out.split())
    assert "but the embedding stage holds NaN or infinity." in said

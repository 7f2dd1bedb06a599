"""The five first commands on BERT's vocab.txt and GPT-2's vocab.json."""

import json

import pytest
import torch

from tests.support import run, same_bits, shell


@pytest.fixture(scope="module")
def bert(hub_model):
    return hub_model("google-bert/bert-base-uncased") / "vocab.txt"


@pytest.fixture(scope="module")
def gpt2(hub_model):
    return hub_model("openai-community/gpt2") / "vocab.json"


def test_bert_at_width_512(bert, tmp_path):
    torch.manual_seed(0)
    expected = torch.nn.Embedding(30522, 512, 0).weight.detach()
    source = (bert, "--dim", 512, "--format", "json")
    rows = run("lookup", *source, "king", "[PAD]", '"').json()
    assert [row["id"] for row in rows] == [2332, 0, 1000]
    assert same_bits([row["vector"] for row in rows], expected[[2332, 0, 1000]])
    shown = run("show-table", *source, "--columns", "0").json()
    assert [row["token"] for row in shown] == bert.read_text("utf-8").split("\n")[:-1]
    assert run("padding", *source).json()["row_is_zero"]
    assert run("compare-onehot", *source).json()["bitwise_equal"]
    run("build", *source, "-o", tmp_path / "t.safetensors").ok()
    assert run("lookup", tmp_path / "t.safetensors", "king", "--format", "json").json() == rows[:1]


def test_1990_is_an_id_and_a_token_in_bert(bert):
    assert "with ID 2901" in run("lookup", bert, 1990).ok().err


def test_gpt2(gpt2, tmp_path):
    source = (gpt2, "--format", "json")
    assert [row["id"] for row in run("lookup", *source, "king", " king").json()] == [3364, 5822]
    shown = run("show-table", *source).json()
    assert {row["token"]: row["id"] for row in shown} == json.loads(gpt2.read_bytes())
    assert run("padding", *source).json()["padding_idx"] is None
    assert run("compare-onehot", *source).json()["bitwise_equal"]
    run("build", *source, "-o", tmp_path / "t.safetensors").ok()
    assert run("lookup", tmp_path / "t.safetensors", " king").tsv()[1][2] == "5822"


def test_head_ends_the_pipeline_in_silence(bert):
    result = shell(f'seq 0 30000 | embcli lookup "{bert}" --ids | head -3; exit ${{PIPESTATUS[1]}}')
    assert [row[3] for row in result.tsv()] == ["token", "[PAD]", "[unused0]"]
    assert result.err == ""


@pytest.mark.parametrize("match", ["ing", "."])
@pytest.mark.parametrize("model", ["bert", "gpt2"])
def test_tokens_out_and_in_give_the_same_rows(request, model, match):
    source = request.getfixturevalue(model)
    show = f'embcli show-table "{source}" --match {match} --no-header'
    back = shell(f'{show} | cut -f2 | embcli lookup "{source}" --tokens --no-header | cut -f3-')
    assert len(back.tsv()) > 1000
    assert back.out == shell(show).out

"""The programs that --code prints are run, and compared with embcli's own answers."""

import ast
import gzip
import subprocess
import sys

import numpy as np
import pytest
import torch

import embcli
from tests.support import ROOT, TINY, fetch_model, run, same_bits, save_table

VALUES = np.random.default_rng(0).normal(size=(100, 6)).astype(np.float32)
HOSTILE = ["a\nraise SystemExit", "'''\"\"\"", "\\", "\r#", "\u2028x", "coding: rot13", "\udcff"]


def variables_of(code):
    assert "import embcli" not in code
    variables = {}
    exec(str(code), variables)
    return variables


def ran(*arguments, **options):
    return variables_of(run(*arguments, "--code", **options).ok().out)


def numbers(tensor):
    return tensor.detach().double().numpy()


def vectors(*arguments):
    return np.array([row["vector"] for row in run(*arguments, "--format", "json").json()])


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("code")
    saved = save_table(folder / "it's\n.safetensors", VALUES, HOSTILE, padding_idx=0)
    np.save(folder / "t.npy", VALUES)
    torch.save({"emb.weight": torch.tensor(VALUES).bfloat16()}, folder / "t.pt")
    (folder / "packed.safetensors").write_bytes(gzip.compress(saved.read_bytes()))
    return {
        "random": ["random:4x5", "--padding-idx", 0, "--seed", 3],
        "uniform": [TINY, "--init", "uniform", "--dtype", "float16"],
        "xavier": ["random:40", "--init", "xavier", "--padding-idx", 0],
        "transformer": [TINY, "--init", "transformer", "--dtype", "float64"],
        "pasted": ["[[0,0],[1,2],[3,4],[5,6.5]]", "--padding-idx", 0],
        "word vectors": ["sample:vectors", "--padding-idx", 0],
        "safetensors": [saved],
        "cast": [saved, "--dtype", "bfloat16"],
        "compressed": [folder / "packed.safetensors"],
        "npy": [folder / "t.npy", "--padding-idx", 0],
        "torch": [folder / "t.pt", "--padding-idx", 0],
    }


KINDS = (
    "random,uniform,xavier,transformer,pasted,word vectors,safetensors,cast,compressed,npy,torch"
)


@pytest.mark.parametrize("kind", KINDS.split(","))
def test_every_command_on_every_kind_of_source(sources, kind):
    source, *options = sources[kind]
    given = (source, "[[1, 2, 1], [3, 0, 0]]", *options)
    exact = np.float64 if kind == "transformer" else np.float32
    expected = vectors("lookup", *given).astype(exact)
    for command in ("lookup", "padding", "compare-onehot"):
        assert same_bits(numbers(ran(command, *given)["output"]).reshape(6, -1), expected)
    chosen = (source, *options, "--rows", "3,1", "--columns", "0:2")
    shown = vectors("show-table", *chosen).astype(exact)
    assert same_bits(numbers(ran("show-table", *chosen)["output"]), shown)
    for model in (["--bidirectional"], ["--arch", "transformer"]):
        ragged = ("trace", source, "[[1, 2, 1], [3]]", *options, *model)
        last = run(*ragged, "--format", "json").json()["stages"][-1]["values"]
        np.testing.assert_allclose(numbers(ran(*ragged)["output"]), last, atol=1e-5)


@pytest.mark.parametrize(
    "arguments",
    [
        ["--text", "the cat sat the"],
        ["--text", "the cat", "sat", "--side", "left", "--length", 3],
        [TINY, "the", "dog", "--missing", "zero", "--columns", "1,3", "--norm"],
        [TINY, 1, 2, 0, "--max-norm", 2.5],
        *(
            [TINY, "[[1, 0, 2], [3]]", "--pool", how, "--max-norm", 3]
            for how in ("mean", "sum", "max")
        ),
    ],
)
def test_the_options_of_lookup(arguments):
    expected = vectors("lookup", *arguments)
    output = numbers(ran("lookup", *arguments)["output"])
    np.testing.assert_allclose(output.reshape(expected.shape), expected, atol=1e-6)


def test_a_ragged_batch_from_standard_input_gives_a_list():
    output = ran("lookup", TINY, stdin="1 2\n3\n")["output"]
    assert [len(each) for each in output] == [2, 1]
    assert same_bits(numbers(torch.cat(output)), np.float32(vectors("lookup", TINY, 1, 2, 3)))


@pytest.mark.parametrize("side", ["left", "right"])
def test_the_whole_padding_demonstration(side):
    arguments = ("padding", TINY, "--side", side, "--lstm", "--sparse", "--optimizer", "adam")
    report, found = run(*arguments, "--format", "json").json(), ran(*arguments)
    assert found["mask"].tolist() == report["mask"]
    for name in ("masked_mean", "unmasked_mean"):
        np.testing.assert_allclose(numbers(found[name]), report[name], atol=1e-6)
    for name in ("padded_max_diff", "packed_max_diff"):
        assert found[name] == pytest.approx(report["lstm"][name], abs=1e-6)
    after = [row["after_without"] for row in report["rows"]]
    np.testing.assert_allclose(numbers(found["layer"].weight), after, atol=1e-6)
    assert found["embedding"].weight.grad._indices().tolist() == [report["sparse"]["ids"]]


def test_one_hot_with_max_norm_differs_in_the_program_too():
    arguments = ("compare-onehot", TINY, 1, 1, "--max-norm", 1, "--scale-grad-by-freq")
    report, found = run(*arguments, "--format", "json").json(), ran(*arguments)
    assert same_bits(numbers(found["output"]), np.float32(report["lookup_output"]))
    assert same_bits(numbers(found["onehot_output"]), np.float32(report["onehot_output"]))
    assert found["embedding"].weight.grad[1, 0] == report["gradients"][0]["lookup_gradient"] == 1


@pytest.mark.parametrize("is_compressed", [False, True])
def test_a_trained_tagger(tmp_path, is_compressed):
    source = ROOT / "tests/trust/saved/v1-tagger.safetensors"
    if is_compressed:
        (tmp_path / "t.gz").write_bytes(gzip.compress(source.read_bytes()))
        source = tmp_path / "t.gz"
    last = run("trace", source, "--format", "json").json()["stages"][-1]["values"]
    np.testing.assert_allclose(numbers(ran("trace", source)["output"]), last, atol=1e-6)


def test_tokens_and_paths_stay_text_in_a_real_process(sources, tmp_path):
    (source,), path = sources["safetensors"], tmp_path / "program.py"
    run("lookup", source, *range(len(HOSTILE)), "--code", "-o", path).ok()
    tree = ast.parse(path.read_bytes())
    assert not any(isinstance(node, ast.Raise) for node in ast.walk(tree))
    assert len(path.read_text().splitlines()) < 20
    done = subprocess.run([sys.executable, path], capture_output=True, text=True, check=True)
    assert f"{VALUES[6, 0]:.4f}" in done.stdout


def test_python_gets_the_same_program():
    program = embcli.lookup(TINY, [1, 2], code=True)
    assert program.code == f"{program}\n" == run("lookup", TINY, 1, 2, "--code").out


def test_a_live_layer_with_values_that_are_not_finite():
    layer = torch.nn.Embedding.from_pretrained(torch.tensor([[np.nan, -0.0], [np.inf, -np.inf]]))
    output = variables_of(embcli.show_table(layer, code=True).code)["output"]
    assert same_bits(numbers(output), layer.weight.numpy())


def test_a_random_table_that_was_cut_is_not_drawn_again():
    table = embcli.open_table("random:9").select(np.array([7, 3]))
    output = variables_of(embcli.lookup(table, [0], code=True).code)["output"]
    assert same_bits(numbers(output)[0], table.lookup([0]))


def test_a_model_on_the_hub_is_loaded_by_name():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    fetch_model(name)
    code = run("lookup", f"hf:{name}", "king", "--code").ok().out
    assert len(code.splitlines()) < 20
    expected = np.float32(vectors("lookup", f"hf:{name}", "king"))
    assert same_bits(numbers(variables_of(code)["output"])[0], expected)


def test_what_cannot_be_a_program_is_refused():
    run("padding", "[[1, 2], [3, 4]]", "--code").fails("--padding-idx")
    run("lookup", TINY, 1, "--code", "--fields", "id").fails("--fields", "program")

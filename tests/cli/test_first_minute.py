"""What a learner types first, with no files of their own."""

import re

import numpy as np
import pytest
import torch

import embcli
from tests.support import SAMPLES, TINY, run, same_bits

CORE_COMMANDS = ("lookup", "show-table", "padding", "compare-onehot")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def column(result, name):
    header, *rows = result.tsv()
    return [row[header.index(name)] for row in rows]


def test_a_sample_stands_wherever_a_file_does():
    assert run("lookup", "sample:tiny", "cat").out == run("lookup", TINY, "cat").ok().out
    assert column(run("lookup", "random:4", "cat", "--vocab", "sample:tiny.txt"), "id") == ["2"]
    run("evaluate", "sample:vectors", "sample:pairs").ok()
    run("check", "sample:vocab", "--input", "sample:batch").ok()
    run("patches", "sample:shapes").ok()


def test_an_unknown_sample_lists_them_all():
    run("lookup", "sample:tinny", 0).fails(*(f"sample:{path.stem}" for path in SAMPLES.iterdir()))


def test_a_size_with_a_width_is_nn_embedding():
    torch.manual_seed(0)
    expected = torch.nn.Embedding(4, 5).weight.detach()
    assert same_bits(embcli.open_table("random:4x5").lookup([0, 1, 2, 3]), expected)
    run("lookup", "random:4x5", 0, "--dim", 3).fails("--dim", "gives the width")
    run("lookup", "random:4x0", 0).fails("random:100x8")


def test_a_text_makes_its_own_vocabulary():
    assert column(run("lookup", "--text", "the cat sat the"), "id") == ["1", "2", "3", "1"]
    assert column(run("lookup", "--text", "b a", "c b"), "id") == ["1", "2", "3", "1"]
    assert column(run("lookup", "--text", stdin="b a\nc b\n"), "id") == ["1", "2", "3", "1"]
    assert column(run("show-table", "--text", "b a b"), "token") == ["<pad>", "b", "a"]
    assert column(run("lookup", "--text", "猫が猫"), "id") == ["1", "2", "1"]
    torch.manual_seed(0)
    expected = torch.nn.Embedding(3, 8, padding_idx=0)(torch.tensor([[1, 2, 1]])).detach()
    assert same_bits(embcli.lookup(text="a b a").vectors, expected)


@pytest.mark.parametrize("command", CORE_COMMANDS)
def test_each_core_command_shows_that_vocabulary(command):
    shown = run(command, "--text", "the cat sat the", "--format", "table").ok().out
    assert re.search(r"<pad>.*the.*cat.*sat", shown, re.DOTALL)


@pytest.mark.parametrize(
    "arguments",
    [
        ["--text", "vocab.txt", "the cat"],
        ["--text", "models/bert", "the cat"],
        ["--text", "my words.txt"],
        ["--text", "hg:gpt2", "the cat"],
        ["--text", "my-fine-modle", "the cat"],
        ["absent", "--text", "the cat"],
        ["absent", "--text"],
    ],
)
def test_a_mistyped_path_is_not_taken_for_text(arguments, tmp_path):
    (tmp_path / "my-fine-model").mkdir()
    run("lookup", *arguments).fails("no such file")


@pytest.mark.parametrize("command", ["lookup", "show-table", "padding", "compare-onehot"])
def test_text_that_looks_like_a_path_can_be_piped_in(command):
    run(command, "--text", "use node.js").fails(f"echo 'use node.js' | embcli {command} --text")
    assert "node.js" in run(command, "--text", "--format", "table", stdin="use node.js\n").ok().out


@pytest.mark.parametrize("text", ["hello", "It sat on the mat.", "and/or not", "Note: a cat"])
def test_ordinary_text_is_not_taken_for_a_path(text):
    assert column(run("lookup", "--text", text), "token") == text.split()


def test_an_existing_path_is_still_the_source(write):
    write("the cat", "<pad>\ncat\n")
    assert column(run("lookup", "--text", "the cat", "cat"), "id") == ["1"]


WEIGHTS = torch.tensor([[0.0, -0.0, 1.5], [-2.25, 100.0, 0.125]])


@pytest.mark.parametrize(
    "printout",
    [
        str(WEIGHTS.tolist()),
        repr(WEIGHTS),
        repr(torch.nn.Parameter(WEIGHTS)),
        repr(torch.nn.Parameter(WEIGHTS) * 1),
        repr(WEIGHTS.bfloat16()),
        repr(WEIGHTS).replace("]])", "]], device='cuda:0')"),
        repr(torch.nn.Embedding.from_pretrained(WEIGHTS).state_dict()),
        repr(WEIGHTS.numpy()),
        str(WEIGHTS.numpy()),
        str([list(row) for row in WEIGHTS.numpy()]),
        f"torch.tensor({WEIGHTS.tolist()})",
    ],
)
def test_pasted_weights_inline_and_in_a_file(printout, write):
    for source in (printout, write("w.txt", printout.replace("\n", "\r\n").encode("utf-8-sig"))):
        assert same_bits(embcli.open_table(source).lookup([0, 1]), WEIGHTS)


def test_pasted_weights_keep_their_type_and_odd_values():
    exact = np.array([[0.1234567890123, 1e200], [np.nan, -np.inf]])
    assert same_bits(embcli.open_table(str(exact.tolist())).lookup([0, 1]), exact)
    assert embcli.open_table("[[1e200]]").lookup(0) == 1e200
    assert embcli.open_table(repr(WEIGHTS.half())).dtype == "float16"
    wide = np.arange(60, dtype=np.float32).reshape(2, 30) / 4  # Its rows wrap over several lines.
    assert same_bits(embcli.open_table(str(wide)).lookup([0, 1]), wide)


def test_the_output_says_that_they_were_taken_as_weights():
    result = run("lookup", "[[0,0],[1,2],[3,4]]", 2, 1)
    assert column(result, "d1") == ["4.0", "2.0"]
    assert "taken as a table's weights" in result.err


@pytest.mark.parametrize(
    ("printout", "cause"),
    [
        (repr(torch.zeros(100, 100)), "cut with ..."),
        (str(np.zeros((2000, 2))), "cut with ..."),
        ("[[1, 2], [3]]", "row 1 has 1 value"),
        ("[1, 2, 3]", "one row"),
        ("[[[1, 2]]]", "more than two axes"),
        ("[[1, 2], [3, x]]", "'x' is not a number"),
        ("[[1, 2 3], [4, 5 6]]", "'2 3' is not a number"),
        ("[[1, 2], [3, 4]", "never closed"),
        ("[[1, 2]] [[3, 4]]", "follows the table"),
        ("[[1, 2], 5, [3, 4]]", "outside a row"),
    ],
)
def test_a_printout_that_is_no_whole_table_is_refused(printout, cause):
    run("lookup", printout, 0).fails(cause)


def test_the_note_names_the_options_that_find_the_words():
    sentence = ["lookup", "sample:vocab", "--text", "The cat sat on the mat."]
    assert "--lowercase and --split words" in run(*sentence).ok().err
    assert "--lowercase" not in run(*sentence, "--lowercase").ok().err
    followed = run(*sentence, "--lowercase", "--split", "words")
    assert (" ".join(column(followed, "token")), followed.err) == ("the cat sat on the mat .", "")
    run("lookup", "sample:tiny", "--text", "The cat").fails("--lowercase")
    run("lookup", "sample:tiny", "cat", "--lowercase").fails("--text")


def test_splitting_words_keeps_what_belongs_together():
    text = '"Don\'t" [CLS] pay 3.14, नमस्ते!'
    found = column(run("lookup", "--text", text, "--split", "words", "--lowercase"), "token")
    assert found == ['"', "don't", '"', "[CLS]", "pay", "3.14", ",", "नमस्ते", "!"]


def test_advice_names_unk_only_where_there_is_one():
    assert "--missing unk" not in run("lookup", "sample:tiny", "dog").fails("--missing zero").err
    run("lookup", "sample:vocab", "zebra").fails("--missing unk")


def test_a_japanese_sentence_that_cannot_be_split_gets_the_hint_of_text():
    run("lookup", "sample:vocab-ja", "猫が麒麟です").fails("--text")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["4x5", "1"], "write random:4x5"),
        (["the", "cat"], "embcli lookup --text"),
        (["the cat sat"], "embcli lookup --text"),
    ],
)
def test_what_stands_in_place_of_the_source_gets_advice(arguments, advice):
    run("lookup", *arguments).fails("no such file", advice)


def test_a_mistyped_name_still_gets_its_correction(tmp_path):
    (tmp_path / "model").mkdir()
    run("lookup", "modle", 1).fails("Did you mean model?")


def test_advice_on_one_word_also_mends_the_rest_of_the_sentence():
    sentence = ["lookup", "sample:vectors", "--text", "The cat saw the river."]
    run(*sentence).fails("Try --lowercase and --split words.")
    run(*sentence, "--lowercase", "--split", "words").ok()


def test_trace_makes_its_vocabulary_from_the_text_too():
    alone = run("trace", "--text", "the cat sat the", "--format", "json").ok()
    named = run("trace", "sample:tiny", "--text", "the cat sat the", "--format", "json").ok()
    assert alone.out == named.out


@pytest.mark.parametrize("section", [[], ["--section", "gradient"]])
def test_a_batch_that_needs_no_padding_gets_advice_that_works(section):
    said = " ".join(run("padding", "--text", "the cat", *section).ok().out.split())
    assert 'as in "the cat sat" "a dog", or add --length 4.' in said
    assert "(padding)" in run("padding", "--text", "the cat", "--length", 4, *section).ok().out

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

import embcli
from tests.support import TINY, run, same_bits, save_table


@pytest.fixture
def out(tmp_path):
    return tmp_path / "table.safetensors"


def build(out, *args):
    return run("build", *args, "-o", out, "--format", "json", "--force").json()


def tokens(path):
    return list(embcli.open_table(path).vocab.tokens)


def test_plain_safetensors_and_torch_read_the_file(out):
    report = build(out, TINY, "--dim", 5, "--seed", 3)
    torch.manual_seed(3)
    expected = torch.nn.Embedding(4, 5, 0)
    loaded = torch.nn.Embedding.from_pretrained(load_file(out)["weight"])
    assert same_bits(loaded.weight, expected.weight.detach())
    with safe_open(out, "pt") as file:
        assert file.metadata()["embcli.format_version"] == "1"
    assert (report["rows"], report["dim"], report["padding_idx"]) == (4, 5, 0)


def test_the_saved_table_answers_as_its_vocabulary_did(out):
    build(out, TINY, "--padding-idx", 2)
    assert run("show-table", out).out == run("show-table", TINY, "--padding-idx", 2).out
    assert embcli.open_table(out).padding_idx == 2
    build(out, TINY, "--padding-idx", "none")
    assert embcli.open_table(out).padding_idx is None


@pytest.mark.parametrize(
    ("init", "reference"),
    [
        ("uniform", lambda weight: torch.nn.init.uniform_(weight, -0.1, 0.1)),
        ("xavier", torch.nn.init.xavier_uniform_),
        ("transformer", lambda weight: torch.nn.init.normal_(weight, std=75**-0.5)),
    ],
)
def test_each_init_is_torchs(out, init, reference):
    build(out, "random:30001", "--dim", 75, "--init", init, "--padding-idx", 1)
    torch.manual_seed(0)
    expected = reference(torch.empty(30001, 75))
    expected[1] = 0
    assert same_bits(load_file(out)["weight"], expected)


def test_dtype_is_stored(out):
    build(out, TINY, "--dtype", "bfloat16")
    torch.manual_seed(0)
    assert torch.equal(load_file(out)["weight"], torch.nn.Embedding(4, 8, 0).weight.bfloat16())


def test_specials_go_first_only_if_missing(out, write):
    report = build(out, write("v.txt", "fig\n<unk>\nyam\n"), "--specials", "<pad>,<unk>")
    assert tokens(out) == ["<pad>", "fig", "<unk>", "yam"]
    assert report["padding_idx"] == 0


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], ["b", "a", "猫", "cd"]),
        (["--min-count", 2], ["b", "a"]),
        (["--max-size", 3, "--specials", "<pad>,a"], ["<pad>", "a", "b"]),
        (["--split", "char"], ["b", "a", "猫", "c", "d"]),
    ],
)
def test_a_corpus_is_counted(out, write, options, expected):
    build(out, write("text.txt", "a b 猫\nb  cd a\tb\n"), "--from-corpus", *options)
    assert tokens(out) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--min-count", 2], "--from-corpus"),
        (["--unknown", "zero"], "--init-from"),
        (["--from-corpus", "--min-count", 9], "Lower --min-count"),
        (["--init-from", TINY], "holds no vectors"),
    ],
)
def test_mistakes_are_named_and_write_nothing(out, options, message):
    run("build", TINY, "-o", out, *options).fails(message)
    assert not out.exists()


def test_a_suffix_that_formats_share_needs_to(tmp_path):
    run("build", TINY, "-o", tmp_path / "table.bin").fails("--to")


class TestInitFrom:
    @pytest.fixture
    def pretrained(self, tmp_path):
        values = [[0.01, 0.02], [9, 9], [0.03, 0.06], [7, 7]]
        return save_table(tmp_path / "pre.safetensors", values, ["sat", "<pad>", "the", "Cat"])

    @pytest.mark.parametrize(("unknown", "row"), [("zero", [0, 0]), ("mean", [0.02, 0.04])])
    def test_rows_are_matched_by_token(self, out, pretrained, unknown, row):
        report = build(out, TINY, "--init-from", pretrained, "--unknown", unknown)
        expected = [[0, 0], [0.03, 0.06], row, [0.01, 0.02]]
        np.testing.assert_allclose(load_file(out)["weight"], expected, rtol=1e-6)
        assert (report["found"], report["missing_tokens"]) == (2, ["cat"])
        assert report["coverage"] == pytest.approx(2 / 3)

    def test_random_rows_have_the_spread_of_the_rest(self, out, pretrained):
        build(out, TINY, "--init-from", pretrained, "--seed", 5)
        torch.manual_seed(5)
        spread = np.sqrt(np.mean(np.square([0.01, 0.02, 0.03, 0.06])))
        expected = torch.nn.Embedding(4, 2).weight.detach()[2].numpy() * spread
        np.testing.assert_allclose(load_file(out)["weight"][2], expected, rtol=1e-5)

    def test_spellings_are_bridged(self, out, write, tmp_path):
        source = save_table(tmp_path / "b.safetensors", [[1], [2], [3]], ["é", "Ã©", "Ġking"])
        build(out, write("v.json", '["é", "▁king"]'), "--init-from", source)
        assert load_file(out)["weight"].tolist() == [[2], [3]]

    def test_another_width_or_no_overlap_is_an_error(self, out, pretrained, write):
        run("build", TINY, "-o", out, "--init-from", pretrained, "--dim", 3).fails("2 wide")
        run("build", write("v.txt", "x\ny\n"), "-o", out, "--init-from", pretrained).fails(
            "no token"
        )


def test_a_corpus_has_no_format(tmp_path):
    options = ("--from-corpus", "--source-format", "lines", "-o", tmp_path / "t.safetensors")
    run("build", TINY, *options).fails("--source-format can have no effect")


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ("spaced", "pieces", {"Ġking": "king", "king": "##king", ",": ",", "Ġ,": ","}),
        ("pieces", "spaced", {"king": "Ġking", "##king": "king", ",": ","}),
        ("words", "spaced", {"king": "Ġking", ",": ","}),
        ("spaced", "words", {"Ġking": "king", "king": "king"}),
    ],
)
def test_words_match_across_tokenizers(tmp_path, ours, theirs, expected):
    tokens = {
        "spaced": ["king", "Ġking", ",", "Ġ,"],
        "pieces": ["[UNK]", "##king", "king", ",", "##,"],
        "words": ["king", ","],
    }
    old, new = (
        save_table(tmp_path / name, np.eye(len(tokens[name]), 5, dtype="f4"), tokens[name])
        for name in (theirs, ours)
    )
    embcli.build(new, tmp_path / "built.safetensors", init_from=old)
    rows = embcli.open_table(tmp_path / "built.safetensors").lookup(list(expected))
    assert (rows == embcli.open_table(old).lookup(list(expected.values()))).all()

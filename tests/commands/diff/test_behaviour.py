"""What "the same" covers: word order, digits, other tables and tokenizers. And the gates."""

import json

import numpy as np
import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

import embcli
from tests.commands.support import assert_pickles_as_its_values, assert_same_as_command
from tests.support import run, save_table
from tests.tiny_models import model_files, values, write_folder

WORDS = [f"w{index}" for index in range(200)]


def said(*arguments):
    result = run("diff", *arguments)
    return result.code, " ".join(result.out.split())


@pytest.fixture
def saved(tmp_path):
    def save(a, b, tokens_a=WORDS, tokens_b=WORDS):
        sides = zip("ab", (a, b), (tokens_a, tokens_b), strict=True)
        return [save_table(tmp_path / f"{name}.safetensors", *side) for name, *side in sides]

    return save


class TestAccidents:
    @pytest.mark.parametrize("order", [WORDS[::-1], [WORDS[1], WORDS[0], *WORDS[2:]]])
    def test_one_table_with_two_word_orders(self, saved, order):
        paths = saved(values(200, 16), values(200, 16), tokens_b=order)
        result = embcli.diff(*paths)
        assert (result.equal, result.equal_by_id, result.same_space) == (False, True, True)
        code, text = said(*paths)
        assert (code, "equal by ID, and only the words moved" in text) == (1, True)
        assert "but their words differ" in said(*paths, "--by", "id")[1]

    def test_another_word_order_after_training(self, saved):
        a = values(200, 16)
        paths = saved(a, a + values(200, 16, seed=1) / 10, tokens_b=WORDS[::-1])
        assert embcli.diff(*paths).equal_by_id is False
        assert "words probably moved" in said(*paths)[1]

    @pytest.mark.parametrize("shift", [1, -3])
    @pytest.mark.parametrize("tokens", [WORDS, None])
    def test_shifted_and_rounded_rows(self, saved, shift, tokens):
        a = values(200, 16)
        paths = saved(a, np.roll(a, shift, axis=0), tokens, tokens)
        assert embcli.diff(*paths, dtype_b="bfloat16").shift == shift
        assert f"shifted to {abs(shift)} ID" in said(*paths)[1]

    def test_rows_that_took_their_words_along(self, saved):
        a = values(200, 16)
        paths = saved(a, np.vstack([0 * a[:2], a]), tokens_b=["x", "y", *WORDS])
        assert embcli.diff(*paths).shift == 2
        assert "did not move with them" not in said(*paths)[1]

    @pytest.mark.parametrize("noise", [0, 0.1, 100])
    def test_other_changes_are_no_shift(self, saved, noise):
        a = values(200, 16)
        assert embcli.diff(*saved(a, a + noise * values(200, 16, seed=1))).shift is None


class TestDigits:
    @pytest.mark.parametrize(
        ("one", "other", "equal"),
        [
            ("16777217", "16777216", False),
            ("33554450", "33554448", False),
            ("1.00000001", "1", False),
            ("0.123456789", "0.123456788", False),
            ("0.100000000001", "0.1", False),
            ("1e-60", "2e-60", False),
            ("0.100000001", "0.1", True),
            ("1.000000014901161194e-01", "0.1", True),
        ],
    )
    @pytest.mark.parametrize("line", ["%s %s 2", "%s,%s,2", '{"token": "%s", "vector": [%s, 2]}'])
    def test_text_is_compared_at_its_own_precision(self, write, line, one, other, equal):
        def text(number):
            numbers = ["0.3"] * 301 + [number] + ["0.7"] * 298  # where no sample looks
            return "".join(line % (f"w{row}", each) + "\n" for row, each in enumerate(numbers))

        result = embcli.diff(write("a", text(one)), write("b", text(other)))
        assert (result.equal, result.identical) == (equal, 599 + equal)

    def test_from_standard_input(self, write):
        assert run("diff", "-", write("t.txt", "a 16777216 1\n"), stdin="a 16777217 1\n").code == 1


class TestMinCosine:
    def test_a_cast_passes_and_one_bad_row_fails(self, saved):
        a = values(200, 16)
        a[0] = 0
        b = a.copy()
        b[7] += values(16, seed=1) / 2
        paths, expected = saved(a, b), a[7] @ b[7] / np.linalg.norm(a[7]) / np.linalg.norm(b[7])
        cast = [paths[0], paths[0], "--dtype-b", "bfloat16", "--min-cosine", 0.999]
        assert said(*cast)[0] == 0
        result = embcli.diff(*paths, min_cosine=0.999)
        assert (result.passed, result.min_cosine) == (False, pytest.approx(expected))
        code, text = said(*paths, "--min-cosine", 0.999)
        assert (code, "Failed: the lowest cosine" in text, "7 (w7)" in text) == (1, True, True)
        assert embcli.diff(*paths, min_cosine=0.999, rows="8:").passed

    @pytest.mark.parametrize("fill", [0, np.nan, np.inf])
    def test_a_row_with_no_direction_fails(self, fill):
        b = values(20, 4)
        b[3] = fill
        assert embcli.diff(values(20, 4), b, min_cosine=-1).exit_code == 1

    @pytest.mark.parametrize("kept", [np.s_[:19], np.s_[:, :3]])
    def test_so_do_a_lost_row_and_another_width(self, kept):
        assert embcli.diff(values(20, 4), values(20, 4)[kept], min_cosine=-1).exit_code == 1


def bpe(merges=(("a", "b"), ("ab", "c")), order=1):
    pieces = ["[UNK]", "[CLS]", "a", "b", "c", "A", "ab", "bc", "abc"][::order]
    model = models.BPE(dict(map(reversed, enumerate(pieces))), list(merges), unk_token="[UNK]")
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    return tokenizer


@pytest.fixture
def model(tmp_path):
    def write_model(name, tokenizer, order=1):
        files = model_files(values(9, 4)[::order].copy())
        return write_folder(tmp_path / name, files | {"tokenizer.json": tokenizer.encode()})

    return write_model


class TestTokenizers:
    @pytest.mark.parametrize(
        ("change", "part"),
        [
            (lambda it: setattr(it, "normalizer", normalizers.Lowercase()), "normaliser"),
            (lambda it: setattr(it, "pre_tokenizer", pre_tokenizers.Digits()), "pre-tokenizer"),
            (lambda it: setattr(it, "model", bpe([("b", "c")]).model), "merges"),
            (lambda it: it.add_tokens(["bc"]), "added tokens"),
            (
                lambda it: setattr(
                    it,
                    "post_processor",
                    processors.TemplateProcessing("[CLS] $A", special_tokens=[("[CLS]", 1)]),
                ),
                "start and end tokens",
            ),
        ],
    )
    def test_equal_tables_with_other_rules(self, model, change, part):
        change(other := bpe())
        paths = model("a", bpe().to_str()), model("b", other.to_str())
        result, (code, text) = embcli.diff(*paths), said(*paths)
        assert (result.equal, result.tokenizer_equal, code) == (True, False, 0)
        assert ("but the tokenizers differ" in text, part in text) == (True, True)

    def test_another_spelling_of_one_tokenizer(self, model):
        data = json.loads(bpe().to_str())
        data["model"]["merges"] = list(map(" ".join, data["model"]["merges"]))
        data["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [data["pre_tokenizer"]]}
        data["decoder"] = {"type": "Fuse"}
        paths = model("a", bpe().to_str()), model("b", json.dumps(data))
        assert embcli.diff(*paths).tokenizer_equal is True
        assert said(*paths)[1].endswith("are the same. Not compared: 1 other tensor.")
        assert embcli.diff(paths[0], values(9, 4)).tokenizer_equal is None

    def test_a_corpus_is_split_as_the_library_splits_it(self, model, write):
        ours, theirs, texts = bpe(), bpe([("b", "c")]), ["a b", "a a a a abc", "c", "bc ab"]
        paths = model("a", ours.to_str()), model("b", theirs.to_str())
        corpus = write("corpus.txt", "\n".join(texts))
        result = embcli.diff(*paths, input=corpus)
        counts = [sum(len(each.encode(text).ids) for text in texts) for each in (ours, theirs)]
        assert (result.input[:4], result.exit_code) == ((4, 2, *counts), 1)
        assert result.input.examples[0][1:] == (2, ["a", "a", "abc"], ["a", "a", "a", "bc"])
        assert_same_as_command(result, "diff", *paths, "--input", corpus)
        assert_pickles_as_its_values(result)
        assert "They split 2 of 4 documents differently" in said(*paths, "--input", corpus)[1]
        assert said(*paths, "--input", corpus, "--min-cosine", 0.5)[0] == 1
        run("diff", *paths, "--input", "-", stdin="a b\n").ok()

    def test_other_ids_are_no_other_split(self, model, write):
        paths = model("a", bpe().to_str()), model("b", bpe(order=-1).to_str(), order=-1)
        result = embcli.diff(*paths, input=write("corpus.txt", "abc ab ?\n"))
        assert (result.tokenizer_equal, result.input.split_differently) == (True, 0)

    def test_parts_of_characters_are_printed(self, model, write):
        vocab = {"Ġ": 0, "Ã": 1, "©": 2, "Ã©": 3}
        sides = [Tokenizer(models.BPE(vocab, merges)) for merges in ([], [("Ã", "©")])]
        for side in sides:
            side.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        paths = model("a", sides[0].to_str()), model("b", sides[1].to_str())
        report = run("diff", *paths, "--input", "-", "--format", "json", stdin="é é\n").json()
        [example] = report["input"]["examples"]
        assert (len(example["a"]), example["b"]) == (5, ["é", " ", "é"])

    def test_chats_go_through_each_template(self, model, write):
        paths = model("a", bpe().to_str()), model("b", bpe().to_str())
        for path, end in zip(paths, "ab", strict=True):
            (path / "chat_template.jinja").write_text("{{ messages[0].content }} " + end)
        chats = write("chats.jsonl", '{"messages": [{"role": "user", "content": "c"}]}\n')
        assert embcli.diff(*paths, input=chats).input.examples[0][2:] == (["c", "a"], ["c", "b"])

    def test_options_that_cannot_work(self, model, write, tmp_path):
        path, corpus = model("a", bpe().to_str()), write("corpus.txt", "a\n")
        np.save(tmp_path / "bare.npy", values(9, 4))
        run("diff", path, path, "--verify").fails("--verify", "--input")
        run("diff", path, path, "--input", corpus, "--device", "cpu").fails("--device")
        run("diff", path, path, "--input", write("empty.txt", "\n")).fails("no text")
        run("diff", "-", path, "--input", "-").fails("standard input")
        run("diff", path, tmp_path / "bare.npy", "--input", corpus).fails("--tokenizer-b")


def test_the_verdict_names_another_table_that_differs(tmp_path):
    paths = tmp_path / "a.npz", tmp_path / "b.npz"
    for last, path in enumerate(paths):
        head = values(200, 8, seed=1)
        head[117, 0] = last
        tables = {"wte.weight": values(200, 8), "wpe.weight": values(9, 8), "lm_head.weight": head}
        np.savez(path, **tables)
    assert dict(embcli.diff(*paths).other_tables) == {"head": False, "position": True}
    assert "The token tables are the same, but the head tables differ" in said(*paths)[1]

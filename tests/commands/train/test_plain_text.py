import gzip
import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import embcli
from embcli.core import limits
from tests import make_sample_text
from tests.benchmarks.training import twins_found, write_with_twins
from tests.commands.support import assert_same_as_command
from tests.support import SAMPLES, run, same_bits, save_table
from tests.trust.commands import command_lines

TEXT = SAMPLES / "text.txt"
SMALL = "The cat sat.\nThe dog sat, too.\n"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.safetensors"


def tokens_of(path):
    return list(embcli.open_table(path).vocab.tokens)


def strays(path, language):
    """The words whose nearest neighbour fills another slot of the sample's patterns."""
    slots = make_sample_text.LANGUAGES[language][0].values()
    slot_of = {word: slot for slot in slots for word in slot.split()}
    found = embcli.neighbors(path, list(slot_of), k=1)
    return [each.query for each in found if slot_of.get(each.token) != slot_of[each.query]]


@pytest.mark.parametrize("name", make_sample_text.LANGUAGES)
def test_the_sample_is_what_its_script_makes(name):
    made = make_sample_text.sentences(*make_sample_text.LANGUAGES[name])
    assert (SAMPLES / f"{name}.txt").read_text("utf-8") == made


@pytest.mark.parametrize(
    ("task", "epochs", "language", "pair"),
    [("word2vec", 20, "text-ja", ("王様", "女王")), ("next-word", None, "text", ("king", "queen"))],
)
def test_words_in_the_same_company_become_nearest(out, task, epochs, language, pair):
    result = embcli.train(f"sample:{language}", output=out, task=task, epochs=epochs, seed=1)
    assert strays(out, language) == []
    assert pair in [(each.token, each.after) for each in result.neighbors if each.rank == 1]
    assert result.loss < result.epochs[0].loss


def test_a_stored_random_table_learns_and_its_unused_rows_keep_their_bits(write, tmp_path, out):
    words = ["<pad>", "unused", *sorted(set(TEXT.read_text().split()))]
    start = tmp_path / "start.safetensors"
    embcli.build(write("v.txt", "\n".join(words)), start, dim=32)
    result = embcli.train(start, TEXT, out, task="word2vec", epochs=20, show="king,cat")
    assert strays(out, "text") == []
    before, after = (embcli.open_table(path).matrix.to_array() for path in (start, out))
    assert same_bits(before[:2], after[:2])
    assert (result.rows_moved, result.padding_row_moved) == (len(words) - 2, False)
    for side, path in (("before", start), ("after", out)):
        expected = [each.token for each in embcli.neighbors(path, ["king", "cat"], k=3)]
        assert [getattr(each, side) for each in result.neighbors] == expected


def test_pretrained_rows_are_not_scaled_down(write, out):
    result = embcli.train(
        "sample:vectors", write("t.txt", "the king sat"), out, task="word2vec", epochs=1, lr=0
    )
    assert result.rows_moved == 0 < result.rows_looked_up


def test_word2vec_finds_twins_as_well_as_gensim_does_by_default(tmp_path, out):
    from gensim.models import Word2Vec

    text, theirs = tmp_path / "news.txt", tmp_path / "gensim.vec"
    twins = write_with_twins("lee_background.cor", text, size=0.5)
    sentences = [line.split() for line in text.read_text().splitlines()]
    model = Word2Vec(sentences, vector_size=32, sg=1, min_count=1, workers=1)
    model.wv.save_word2vec_format(str(theirs))
    embcli.train(text, output=out, task="word2vec", epochs=8)
    assert twins_found(out, twins)[1] >= twins_found(theirs, twins)[1] > 0.1


def test_the_saved_language_model_is_the_one_that_was_measured(write, out):
    lines = ["a b c", "b c", "c a b c"]
    result = embcli.train(write("t.txt", "\n".join(lines)), output=out, task="next-word", lr=0)
    saved, tokens = load_file(out), tokens_of(out)
    lstm = nn.LSTM(32, 32)
    lstm.load_state_dict({name: saved[f"tagger.lstm.{name}"] for name in lstm.state_dict()})
    head, losses = (saved["tagger.linear.weight"], saved["tagger.linear.bias"]), []
    for line in lines:
        ids = [tokens.index(word) for word in line.split()]
        scores = nn.functional.linear(lstm(saved["weight"][ids])[0], *head)
        answers = torch.tensor([*ids[1:], len(tokens)])
        losses += nn.functional.cross_entropy(scores, answers, reduction="none").tolist()
    assert result.loss == pytest.approx(np.mean(losses), abs=1e-5)
    assert torch.equal(head[0][:-1], saved["weight"])


def test_trace_shows_the_next_word_and_held_out_text_tests_it(out):
    result = embcli.train(TEXT, output=out, task="next-word", epochs=3, held_out=0.1)
    assert result.accuracy > result.word_baseline_accuracy > result.baseline_accuracy
    (guesses,) = embcli.trace(out, [["long", "live", "the", "king"]]).predicted_tags
    assert guesses in (["live", "the", ruler, "</s>"] for ruler in ("king", "queen"))


@pytest.mark.parametrize("task", ["word2vec", "next-word"])
def test_every_command_opens_the_result_and_a_seed_fixes_it(write, tmp_path, task):
    text, path = write("t.txt", SMALL), tmp_path / "t.safetensors"
    result = embcli.train(text, output=path, task=task, epochs=2, lowercase=True)
    first = path.read_bytes()
    options = ("--task", task, "-o", path, "--force", "--epochs", 2, "--lowercase")
    assert_same_as_command(result, "train", text, text, *options)
    assert path.read_bytes() == first
    for name, line in command_lines(path, tmp_path).items():
        if not name.startswith(("plot", "diff with")):  # These are slow, and need only the table.
            run(*line).ok()
    run("train", text, *options, "--seed", 1).ok()
    assert path.read_bytes() != first


@pytest.mark.parametrize(
    ("text", "options", "tokens"),
    [
        (SMALL, {}, "The sat . cat dog , too"),
        (SMALL, {"lowercase": True, "min_count": 2}, "the sat ."),
        (SMALL, {"split": "whitespace"}, "The cat sat. dog sat, too."),
        ("東京 へ 行く。\n", {}, "東京 へ 行く 。"),
        ("王様はパンを食べる。\n", {}, "王様 は パン を 食 べ る 。"),
        ("王様はパン\n", {"split": "char"}, "王 様 は パ ン"),
        ("我喜欢吃苹果\n", {}, "我 喜 欢 吃 苹 果"),
        ("猫 が 走る\n".encode("shift_jis"), {"encoding": "shift_jis"}, "猫 が 走る"),
        (gzip.compress(json.dumps({"id": 1, "text": "a b"}).encode()), {}, "a b"),
        ("label;text\n1;a b\n0;b c\n", {}, "b a c"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*no spaces between words")
def test_a_text_alone_gives_its_own_words(write, out, text, options, tokens):
    embcli.train(write("text", text), output=out, task="word2vec", epochs=1, **options)
    assert tokens_of(out) == tokens.split()


def test_a_vocabulary_decides_how_the_text_is_split(write, out):
    vocab, text = (
        write("v.txt", "猫\nが\n食べる\nmr.\nsat\n.\n"),
        write("t.txt", "猫が食べる\nmr. sat."),
    )
    result = embcli.train(vocab, text, out, task="word2vec", epochs=1)
    assert (result.words, result.unknown_words, result.rows_looked_up) == (6, 0, 6)


def test_a_tokenizer_splits_the_text(hub_model, write, tmp_path):
    vocab = embcli.open_table(hub_model("openai-community/gpt2")).vocab
    source, text = np.ones((len(vocab), 2), np.float32), write("t.txt", "the king is smoking\n")
    options = {"task": "word2vec", "vocab": vocab, "show": "king", "epochs": 1}
    result = embcli.train(source, text, tmp_path / "t.npy", **options)
    assert (result.words, result.neighbors[0].text) == (4, " king")


def test_one_long_line_is_cut_for_the_lstm(write, out):
    result = embcli.train(write("t.txt", "a b c " * 40), output=out, task="next-word", epochs=1)
    assert (result.words, result.training_sentences) == (120, 3)


def test_weight_decay_reaches_unused_rows_and_a_frozen_table_stays(write, tmp_path, out):
    source = save_table(tmp_path / "t.safetensors", np.eye(3, dtype=np.float32), ["a", "b", "c"])
    options = {"task": "next-word", "epochs": 2, "lr": 0.5, "weight_decay": 1, "force": True}
    embcli.train(source, write("t.txt", "a b"), out, **options)
    assert load_file(out)["weight"][2].tolist() == [0, 0, 0.5 * 0.75]
    embcli.train(source, write("t.txt", "a b"), out, freeze=True, **options)
    assert torch.equal(load_file(out)["weight"], torch.eye(3))


@pytest.mark.parametrize(
    ("line", "fragment"),
    [
        ("sample:text", "--task word2vec"),
        ("sample:text sample:text", "--task word2vec"),
        ("sample:vocab sample:text", "--task word2vec"),
        ("sample:vocab sample:tagged --window 2", "it is for --task word2vec"),
        ("sample:tagged --task word2vec", "a word and its tag"),
        ("sample:vectors --task word2vec", "no data to train it on"),
        ("sample:vectors", "no data to train it on"),
        ("sample:vocab sample:vectors --task word2vec", "holds vectors"),
        ("sample:vocab-ja --task word2vec", "is a vocabulary, and there is no data"),
        ("sample:vocab sample:tiny --task word2vec", "two known words"),
        ("sample:vocab-ja sample:text --task word2vec", "no word of"),
        ("sample:vocab sample:text --task word2vec --min-count 2", "its own vocabulary"),
        ("sample:text --task word2vec --freeze", "--freeze can have no effect"),
        ("sample:text --task word2vec --layers 1", "--layers can have no effect"),
        ("sample:text --task word2vec --held-out 0.1", "--held-out can have no effect"),
        ("sample:text --task word2vec --show kng", "Did you mean 'king'"),
        ("sample:text --task word2vec --vocab sample:vocab", "its own vocabulary"),
        ("sample:text --task next-word --bidirectional", "would see the word"),
        ("sample:text --task next-word --to npy", "safetensors"),
    ],
)
def test_mistakes(out, line, fragment):
    run("train", *line.split(), "-o", out).fails(fragment)
    assert not out.exists()


def test_tagged_words_alone_give_their_own_vocabulary(write, out):
    embcli.train(write("d.txt", "a X\nb Y\n\nb Y\n"), output=out, epochs=1)
    assert tokens_of(out) == ["<pad>", "<unk>", "b", "a"]


def test_the_text_is_never_replaced_and_a_large_one_is_sent_to_gensim(write, out, monkeypatch):
    text = write("text", SMALL)
    run("train", text, "--task", "word2vec", "-o", text, "--force").fails("it is a source")
    monkeypatch.setattr(limits, "TRAINING_TEXT", limits.TRAINING_TEXT._replace(most=10))
    run("train", text, "--task", "word2vec", "-o", out).fails("past the limit", "gensim")

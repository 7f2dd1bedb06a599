import gzip

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from embcli import open_table
from embcli.commands.train import tagging
from tests import make_samples
from tests.support import SAMPLES, run, same_bits, save_table

VOCAB, VECTORS, TAGGED = (SAMPLES / name for name in ("vocab.txt", "vectors.txt", "tagged.txt"))
TOKENS = ["unused", "<pad>", "a", "b", "c"]
SMALL = "a X\nb Y\nc X\n\nb Y\n\nc X\na Y\n"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.safetensors"


def train(*args):
    return run("train", *args, "--format", "json").ok().json()


def changed_rows(before, after):
    old, new = (open_table(path).matrix.to_array() for path in (before, after))
    return [row for row in range(len(old)) if not same_bits(new[row], old[row])]


@pytest.mark.parametrize(
    ("corpus", "vocab", "make"),
    [
        (TAGGED, VOCAB, make_samples.tagged_text),
        (SAMPLES / "tagged-ja.txt", SAMPLES / "vocab-ja.txt", make_samples.japanese_tagged_text),
    ],
)
def test_the_sample_corpus_is_what_its_script_makes(corpus, vocab, make):
    text = corpus.read_text(encoding="utf-8")
    assert text == make()
    assert {line.split("\t")[0] for line in text.split("\n")[1:] if line} <= set(
        vocab.read_text(encoding="utf-8").split()
    )


@pytest.mark.parametrize("source", [VOCAB, VECTORS])
def test_the_tagger_beats_both_guesses_and_only_used_rows_move(source, out):
    data = train(source, TAGGED, "-o", out)
    assert data["accuracy"] > data["word_baseline_accuracy"] > data["baseline_accuracy"]
    assert data["epochs"][-1]["loss"] < data["epochs"][0]["loss"] / 5
    before, after = open_table(source), open_table(out)
    assert (list(after.vocab.tokens), after.padding_idx) == (
        list(before.vocab.tokens),
        before.padding_idx,
    )
    moved = changed_rows(source, out)
    assert data["rows_moved"] == data["rows_looked_up"] == len(moved) < before.rows
    assert set(before.vocab.tokens.at(moved)) <= set(TAGGED.read_text(encoding="utf-8").split())
    assert before.padding_idx not in moved


def test_a_frozen_table_keeps_every_bit(out):
    data = train(VECTORS, TAGGED, "-o", out, "--freeze", "--weight-decay", 0.1, "--epochs", 3)
    assert data["accuracy"] > data["baseline_accuracy"]
    assert (data["mode"], data["rows_moved"], changed_rows(VECTORS, out)) == ("frozen", 0, [])


@pytest.mark.parametrize("decay", [0, 0.5])
def test_training_equals_a_plain_script_on_the_whole_table(write, out, decay):
    torch.manual_seed(4)
    embedding = nn.Embedding(5, 3, padding_idx=1)
    lstm, linear = nn.LSTM(3, 3, 2, batch_first=True, bidirectional=True), nn.Linear(6, 2)
    weights = [*embedding.parameters(), *lstm.parameters(), *linear.parameters()]
    optimizer = torch.optim.AdamW(weights, 0.02, weight_decay=decay)
    losses = []
    for _ in range(6):
        # Each sentence alone, so that there is no padding at all.
        states = [lstm(embedding(torch.tensor(ids)))[0] for ids in ([2, 3, 4], [3], [4, 2])]
        loss = nn.functional.cross_entropy(
            linear(torch.cat(states)), torch.tensor([0, 1, 0, 1, 0, 1])
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    files = write("v.txt", "\n".join(TOKENS)), write("d.txt", SMALL)
    model = ["--dim", 3, "--seed", 4, "--layers", 2, "--bidirectional"]
    data = train(*files, "-o", out, *model, "--epochs", 6, "--held-out", 0, "--weight-decay", decay)
    saved = load_file(out)
    assert [epoch["loss"] for epoch in data["epochs"]] == pytest.approx(losses, abs=1e-5)
    torch.testing.assert_close(saved["weight"], embedding.weight, atol=1e-4, rtol=0)
    torch.testing.assert_close(saved["tagger.linear.weight"], linear.weight, atol=1e-4, rtol=0)
    assert (data["rows_moved"], data["accuracy"]) == (4 if decay else 3, None)


def test_a_seed_fixes_the_file(tmp_path):
    paths = [tmp_path / f"{name}.safetensors" for name in "abc"]
    for path, seed in zip(paths, (1, 1, 2), strict=True):
        train(VECTORS, TAGGED, "-o", path, "--seed", seed, "--epochs", 1)
    first, again, other = (path.read_bytes() for path in paths)
    assert first == again != other


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_untrained_rows_keep_their_type_and_bits(write, out, tmp_path, dtype):
    values = np.array([[-0.0, np.nan], [1, 2], [3, 4], [5, 6], [7, 8]], dtype)
    source = save_table(tmp_path / "t.safetensors", values, TOKENS, padding_idx=1)
    data = train(source, write("d.txt", SMALL + "<pad> X\n"), "-o", out, "--held-out", 0)
    assert (open_table(out).dtype, changed_rows(source, out)) == (dtype, [2, 3, 4])
    assert (data["rows_moved"], data["padding_row_moved"]) == (3, False)


def test_words_that_are_only_held_out_do_not_move(write, out):
    vocab = write("v.txt", "a\nb\nc\nd\n")
    corpus = write("d.txt", "a X\n\nb Y\n\nc X\n\nd Y\n\n" * 2)
    data = train(vocab, corpus, "-o", out, "--held-out", 0.5)
    assert (data["held_out_sentences"], data["rows_moved"]) == (4, 2)
    assert len(changed_rows(vocab, out)) == 2


def test_unknown_words_train_the_unknown_token(write, out):
    corpus = write("d.txt", "the X\nzebra Y\n\ncat X\nZebra Y\n")
    result = run("train", VOCAB, corpus, "-o", out, "--held-out", 0).ok()
    assert "2 unknown items became '<unk>'" in result.err
    assert "50% of the words" in result.err
    assert 1 in changed_rows(VOCAB, out)


def test_with_no_unknown_or_padding_row_unknown_words_are_zeros(write, out):
    glove = write("g.txt", "a 1 2\nb 3 4\nz 5 6\n")
    corpus = write("d.txt", "A X\nq Y\nb X\n\nr Y\n\nb X\ns Y\n")
    data = train(glove, corpus, "-o", out, "--lowercase", "--held-out", 0, "--epochs", 60)
    assert (data["unknown_words"], changed_rows(glove, out)) == (3, [0, 1])
    traced = run("trace", out, "a", "q", "b", "--missing", "zero", "--format", "json").json()
    assert traced["predicted_tags"] == [["X", "Y", "X"]]


def test_a_fasttext_table_trains(public, write, out):
    source = public / "gensim" / "lee_fasttext_new.bin"
    corpus = write("d.txt", "the X\nxylophonist Y\n\nof X\n")
    data = train(source, corpus, "-o", out, "--held-out", 0)
    assert (data["unknown_words"], len(changed_rows(source, out))) == (1, 2)


@pytest.mark.parametrize(
    "name",
    ["sentence-transformers/all-MiniLM-L6-v2", "FacebookAI/roberta-base", "google-t5/t5-small"],
)
def test_a_tokenizer_gives_the_ids_of_text_and_tags_the_first_piece(hub_model, name):
    table, words = open_table(hub_model(name)), ["The", "embankments", "fell"]
    examples = tagging.encode(table, [(words, ["A", "B", "C"])])
    assert examples.batch.ids.tolist() == table.vocab.tokenizer.encode([" ".join(words)], True)[0]
    tagged = np.flatnonzero(examples.targets != tagging.NO_TAG)
    assert examples.targets[tagged].tolist() == [0, 1, 2]
    assert tagged[2] - tagged[1] > 1


def test_the_baselines():
    sentences = [("aab", "XXY"), ("bc", "XX"), ("abbdd", "XYXXY")]
    guesses = tagging.baselines(sentences, tagging.Split(np.array([0]), np.array([1, 2])))
    assert guesses == ("X", 5 / 7, 4 / 7)


def test_compressed_data_on_standard_input(out):
    data = run(
        *("train", VOCAB, "-", "-o", out, "--epochs", 1, "--format", "json"),
        stdin=gzip.compress(TAGGED.read_bytes()),
    ).json()
    assert (data["training_sentences"], data["held_out_sentences"]) == (240, 60)


def test_the_output_is_checked_before_training(write, out, tmp_path, monkeypatch):
    monkeypatch.delattr("embcli.commands.train.training.Training")
    source = save_table(tmp_path / "t.safetensors", np.ones((5, 2), np.float32), TOKENS)
    corpus = write("data", SMALL)
    out.write_text("old")
    for path, fragment in [
        (source, "it is a source"),
        (corpus, "it is a source"),
        (tmp_path / "no" / "x.safetensors", "no folder"),
        (tmp_path / "x.npy", "safetensors"),
    ]:
        run("train", source, corpus, "-o", path, "--force").fails(fragment)
    run("train", source, corpus, "-o", out).fails("--force")
    assert (out.read_text(), len(list(tmp_path.iterdir()))) == ("old", 3)


@pytest.mark.parametrize(
    ("source", "text", "options", "fragment"),
    [
        (VOCAB, "the X\ncat Y\n", [], "only one distinct sentence"),
        (VOCAB, "DET the\n\nNOUN cat\n", [], "no word of"),
        ("random:5", SMALL, [], "no vocabulary"),
        (VOCAB, b"caf\xe9 X\n", [], "--data-encoding"),
        (VOCAB, SMALL, ["--dim", 50_000], "past the limit"),
        (VOCAB, SMALL, ["--weight-decay", 100], "wipe out"),
        (VOCAB, SMALL, ["--device", "abacus"], "not available"),
    ],
)
def test_mistakes(write, out, source, text, options, fragment):
    run("train", source, write("d.txt", text), "-o", out, *options).fails(fragment)
    assert not out.exists()


def test_a_row_of_nan_is_named(write, out, tmp_path):
    source = save_table(tmp_path / "t.safetensors", [[0], [0], [1], [np.nan], [1]], TOKENS)
    run("train", source, write("d.txt", SMALL), "-o", out).fails("row 3", "NaN")

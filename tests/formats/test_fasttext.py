import random
import shutil
import struct
import subprocess

import numpy as np
import pytest

from embcli import EmbcliError, EmbcliWarning, open_table
from embcli.formats.fasttext import ngrams as fasttext_ngrams
from embcli.formats.fasttext import reader as fasttext
from embcli.storage.blob import MemoryBlob
from tests.formats.damage import cuts_accepted, mutations_refused
from tests.support import imported_by, run, same_bits

WORDS = [b"</s>", b"a", "café".encode(), "王様".encode(), b"banana", "😀x".encode()]
UNKNOWN = ["zorblax", "příšeřička", "é"]


def fnv(data):
    value = 2166136261
    for byte in data:
        value = (value ^ (byte | 0xFFFFFF00 if byte > 127 else byte)) * 16777619 % 2**32
    return value


def plain_ngrams(word, minn, maxn):
    characters = []
    for byte in b"<" + word + b">":
        if byte & 0xC0 != 0x80:
            characters.append(b"")
        characters[-1] += bytes([byte])
    last = len(characters) - 1
    return [
        b"".join(characters[start : start + length])
        for start in range(last + 1)
        for length in range(max(1, minn), maxn + 1)
        if start + length <= last + 1 and not (length == 1 and start in (0, last))
    ]


class Model:
    """A .bin file, with its word vectors worked out one row at a time."""

    def __init__(self, words=WORDS, version=12, minn=1, maxn=3, bucket=7, supervised=False):
        self.words, self.version, self.minn, self.maxn = words, version, minn, maxn
        self.bucket, labels = bucket, [b"__label__x"] * supervised
        self.rows = np.random.default_rng(0).normal(size=(len(words) + bucket, 2)).astype("<f4")
        settings = (2, 5, 5, 1, 5, 1, 2, 3 if supervised else 2, bucket, minn, maxn, 100, 1e-4)
        entries, flag = words + labels, b"\0" if version else b""
        self.data = b"".join(
            [
                struct.pack("<2i", 793712314, version) if version else b"",
                struct.pack("<12id3iq", *settings, len(entries), len(words), len(labels), 99),
                struct.pack("<q", -1) if version else b"",
                *(entry + struct.pack("<xqb", 256, entry in labels) for entry in entries),
                flag + struct.pack("<2q", *self.rows.shape) + self.rows.tobytes(),
                flag
                + struct.pack("<2q", len(labels or words), 2)
                + bytes(8 * len(labels or words)),
            ]
        )

    def vector(self, word):
        ids = [self.words.index(word)] if word in self.words else []
        if word != b"</s>" or not self.version:
            ngrams = plain_ngrams(word, self.minn, self.maxn)
            ids += [len(self.words) + fnv(ngram) % self.bucket for ngram in ngrams]
        total = np.zeros(2, np.float32)
        for row in self.rows[ids]:
            total += row
        return total * np.float32(1 / max(1, len(ids)))


def test_bytes_are_sign_extended():
    hashes = fasttext_ngrams.hash_ngrams(["fifé".encode()], 3, 3).hashes
    assert (hashes[0], hashes[-1]) == (1134865866, 3937609697)


@pytest.mark.parametrize("version", [0, 11, 12])
@pytest.mark.parametrize(("minn", "maxn"), [(1, 3), (3, 6), (5, 5), (0, 2), (9, 12)])
def test_known_and_unknown_words_have_the_bits_of_a_plain_sum(write, version, minn, maxn):
    model = Model(version=version, minn=minn, maxn=maxn)
    table = open_table(write("model.bin", model.data))
    assert table.shape == (len(WORDS), 2)
    words = [*(word.decode() for word in WORDS), *UNKNOWN, ""]
    assert same_bits(table.lookup(words), [model.vector(word.encode()) for word in words])


@pytest.mark.parametrize("batch", [1, 40, 1 << 19])
def test_a_scan_has_the_bits_of_a_lookup(write, monkeypatch, cache_dir, batch):
    monkeypatch.setattr(fasttext_ngrams, "_BATCH_NGRAMS", batch)
    monkeypatch.setattr(fasttext, "_WORDS_PER_STEP", 70)
    generator = random.Random(0)
    words = list(
        dict.fromkeys(bytes(generator.choices(b"ab\x80\xc3\xe7", k=k % 9 + 1)) for k in range(200))
    )
    model = Model(words, bucket=101)
    with pytest.warns(EmbcliWarning, match="not valid UTF-8"):
        table = open_table(write("model.bin", model.data))
    expected = [model.vector(word) for word in words]
    assert same_bits(table.matrix.to_array(), expected)
    assert same_bits(table.lookup(range(len(words))), expected)


def test_an_encoding_decodes_words_and_encodes_queries(write):
    model = Model(["už".encode("cp852"), b"ji"])
    table = open_table(write("model.bin", model.data), encoding="cp852")
    assert list(table.vocab.tokens) == ["už", "ji"]
    words = ["už", "příšeřička"]
    assert same_bits(table.lookup(words), [model.vector(word.encode("cp852")) for word in words])
    with pytest.raises(EmbcliError, match="cannot be written in cp852"):
        table.lookup(["王"])


def test_a_supervised_model_of_version_11_has_no_ngrams(write):
    model = Model(version=11, supervised=True)
    table = open_table(write("model.bin", model.data))
    assert same_bits(table.matrix.to_array(), model.rows[: len(WORDS)])
    with pytest.warns(EmbcliWarning, match="no n-grams"):
        assert not table.lookup(["zorblax"]).any()


def test_the_old_layout_must_add_up():
    data = Model(version=0).data
    assert fasttext.recognise_old_layout(MemoryBlob(data, "a"))
    others = [data + b"\0", *(data[:size] for size in range(len(data)))]
    assert not any(fasttext.recognise_old_layout(MemoryBlob(other, "a")) for other in others)


def test_a_newer_version_is_refused(write):
    with pytest.raises(EmbcliError, match="version 13"):
        open_table(write("model.bin", Model(version=13).data))


def test_a_file_cut_inside_a_word(write):
    data = Model().data
    with pytest.raises(EmbcliError, match="cut short: it ends at word 4 of 6"):
        open_table(write("model.bin", data[: data.index(b"banana") + 5]))


@pytest.mark.parametrize("version", [0, 12])
def test_damage_gives_only_errors_of_our_own(version):
    data = Model(version=version).data
    assert cuts_accepted(data, "fasttext") == []
    assert mutations_refused(data, "fasttext") > 40


def test_an_unknown_word_has_no_id(write):
    rows = run("lookup", write("model.bin", Model().data), "a", "zorblax", "--format", "json")
    assert [(row["id"], row["token"]) for row in rows.json()] == [(1, "a"), (None, "zorblax")]


def test_a_lookup_imports_no_framework(write):
    modules = imported_by("lookup", write("model.bin", Model().data), "zorblax")
    assert "numpy" in modules
    assert not modules & {"torch", "transformers", "gensim", "pyarrow"}


def program(*args, stdin=""):
    command = ["fasttext", *map(str, args)]
    return subprocess.run(command, input=stdin.encode(), capture_output=True, check=True).stdout


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    if not shutil.which("fasttext"):
        pytest.skip("the fasttext program, which is the reference, is not installed")
    generator = random.Random(0)
    words = ["".join(generator.choices("abcdeéř王", k=generator.randint(1, 7))) for _ in range(150)]
    lines = [f"__label__{n % 300} {' '.join(generator.choices(words, k=9))}\n" for n in range(600)]
    path = tmp_path_factory.mktemp("fasttext") / "corpus.txt"
    path.write_text("".join(lines), encoding="utf-8")
    return path


def train(corpus, folder, command, options, quantise=None):
    common = ["-input", corpus, "-output", folder / "model", "-thread", 1, "-verbose", 0]
    program(
        command, *common, "-dim", 5, "-minCount", 1, "-epoch", 2, "-bucket", 500, *options.split()
    )
    if quantise is None:
        return folder / "model.bin"
    program("quantize", *common, *quantise.split())
    return folder / "model.ftz"


@pytest.mark.filterwarnings("ignore:.*no n-grams")
@pytest.mark.parametrize(
    ("command", "options", "quantise"),
    [
        ("skipgram", "", None),
        ("supervised", "", None),
        ("supervised", "-minn 1 -maxn 4", None),
        ("supervised", "-minn 2 -maxn 4", ""),
        ("supervised", "-minn 2 -maxn 4", "-qnorm -qout -dsub 5"),
        ("supervised", "-minn 2 -maxn 4", "-qnorm -cutoff 300"),
    ],
)
def test_against_the_fasttext_program(corpus, tmp_path, command, options, quantise):
    path = train(corpus, tmp_path, command, options, quantise)
    table = open_table(path)
    words = [*table.vocab.tokens, *UNKNOWN, "abcdeabcde"]
    lines = program("print-word-vectors", path, stdin="\n".join(words)).decode().splitlines()
    # It prints five digits, and every one of them agrees.
    ours = [[float(f"{value:.5g}") for value in row] for row in table.lookup(words).tolist()]
    assert ours == [list(map(float, line.split()[1:])) for line in lines]
    assert same_bits(table.matrix.to_array(), table.lookup(range(table.rows)))
    assert np.any(ours)


def test_damage_to_a_quantised_model(corpus, tmp_path):
    path = train(corpus, tmp_path, "supervised", "-dim 1 -minn 2 -maxn 3", "-qnorm -cutoff 256")
    assert mutations_refused(path.read_bytes(), "fasttext", most=300) > 20

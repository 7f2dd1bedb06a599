import gzip
import itertools

import numpy as np
import pytest

from embcli import open_table
from embcli.formats import registry
from tests.formats.word_support import heard
from tests.support import imported_by, run, same_bits, save_table

WORD_FORMATS = ["word2vec-text", "word2vec-binary", "glove-text"]
WRITABLE = [format_.name for format_ in registry.FORMATS if format_.writer]
TOKENS = ["<pad>", "007", "王", '"', "#", "x\xa0y", "\u2028", "nan", "a\\b", "\x1b[0m"]
# Any bits at all, but for NaN's payload: subnormals, infinities and both zeros.
VALUES = np.random.default_rng(0).integers(1 << 32, size=(10, 30), dtype=np.uint32).view("f4")
VALUES[np.isnan(VALUES)] = 0
VALUES[0, :5] = [np.nan, np.inf, -np.inf, -0.0, 1e-45]


@pytest.fixture
def source(tmp_path):
    return save_table(tmp_path / "source.safetensors", VALUES, TOKENS, padding_idx=0)


@pytest.fixture
def convert(tmp_path):
    """Convert a small table with those tokens to the file `out`."""
    paths = (tmp_path / f"small{number}" for number in itertools.count())

    def convert_table(tokens, to, *options, values=((1, 2), (3, 4)), padding_idx=None):
        path = save_table(next(paths), values, tokens, padding_idx)
        return run("convert", path, "--to", to, "-o", tmp_path / "out", "--force", *options)

    return convert_table


@pytest.mark.parametrize("to", WRITABLE)
def test_every_format_survives_a_round_trip(source, tmp_path, to):
    result = run("convert", source, "--to", to, "-o", tmp_path / "out.dat", "--format", "json")
    report = result.ok().json()
    assert (report["format"], report["rows"], report["dim"], result.err) == (to, 10, 30, "")
    vocab = report["files"][1] if len(report["files"]) > 1 else None
    table, _ = heard(lambda: open_table(report["output"], vocab=vocab))
    assert (table.contents.format, table.padding_idx) == (to, 0)
    assert list(table.vocab.tokens) == TOKENS
    assert same_bits(table.matrix.to_array(), VALUES)


@pytest.mark.parametrize("to", WORD_FORMATS)
def test_gensim_reads_what_is_written(source, tmp_path, to):
    models = pytest.importorskip("gensim.models")
    run("convert", source, "--to", to, "-o", tmp_path / "out").ok()
    vectors = models.KeyedVectors.load_word2vec_format(
        str(tmp_path / "out"), binary=to == "word2vec-binary", no_header=to == "glove-text"
    )
    assert vectors.index_to_key == TOKENS
    assert same_bits(vectors.vectors, VALUES)


@pytest.mark.parametrize("to", WORD_FORMATS)
def test_a_table_of_many_blocks(convert, tmp_path, to):
    values = np.random.default_rng(0).normal(size=(3000, 100)).astype(np.float32)
    tokens = [f"w{place}" for place in range(3000)]
    assert convert(tokens, to, values=values).ok().err == ""
    table = open_table(tmp_path / "out")
    assert list(table.vocab.tokens) == tokens
    assert same_bits(table.matrix.to_array(), values)


@pytest.mark.parametrize("to", WORD_FORMATS)
def test_invalid_bytes_and_repeats_survive(convert, tmp_path, to):
    result = convert(["caf\udcc3", "caf\udcc3"], to).ok()
    assert "1 row repeats an earlier token" in result.err
    assert (tmp_path / "out").read_bytes().count(b"caf\xc3 ") == 2
    assert convert(["fk", "武"], to).ok().err == ""


@pytest.mark.parametrize("to", WORD_FORMATS)
@pytest.mark.parametrize(
    ("tokens", "fragments"),
    [
        (["fig", "red fig"], ["'red fig' (ID 1)", "a space", "--to safetensors"]),
        (["fig", "\n"], ["'\\n' (ID 1)", "a line end"]),
        (["fig", ""], ["'' (ID 1)", "empty"]),
        (["fig", "x" * 70_000], ["(ID 1)", "longer than"]),
        (["fig"], ["ID 1 has none", "--rows 0:1"]),
        ([None, "yam"], ["ID 0 has none", "--match ."]),
        (["fig", "yam", "nut"], ["1 token with no row", "'nut'", "--rows 0:2"]),
        ([], ["no tokens", "--vocab"]),
    ],
)
def test_what_a_format_cannot_hold_is_refused(convert, tmp_path, to, tokens, fragments):
    convert(tokens, to).fails(*fragments)
    assert [path.name for path in tmp_path.iterdir()] == ["small0"]


@pytest.mark.parametrize(
    ("tokens", "options", "text"),
    [
        (["fig"], ["--rows", "0:1"], "1 2\nfig 1.0 2.0\n"),
        ([None, "yam"], ["--match", "."], "1 2\nyam 3.0 4.0\n"),
        (["fig", "yam", "nut"], ["--rows", "0:2"], "2 2\nfig 1.0 2.0\nyam 3.0 4.0\n"),
        (["a b", "yam"], ["--match", r"\A\S+\Z"], "1 2\nyam 3.0 4.0\n"),
        (["fig", "yam"], ["--rows", "1,0"], "2 2\nyam 3.0 4.0\nfig 1.0 2.0\n"),
    ],
)
def test_the_ways_round_work(convert, tmp_path, tokens, options, text):
    convert(tokens, "word2vec-text", *options).ok()
    assert (tmp_path / "out").read_text() == text


def test_each_format_has_limits_of_its_own(convert):
    convert(["a\tb", "yam"], "word2vec-text").fails("a tab")
    convert(["a\tb", "yam"], "word2vec-binary").ok()
    convert(["a\0b", "yam"], "word2vec-binary").fails("a NUL")
    convert(["\ufefffig", "yam"], "glove-text").fails("byte order mark", "--to word2vec-text")
    convert(["PK\x03\x04", "yam"], "glove-text").fails("an archive")
    convert(["\ufefffig", "yam"], "word2vec-text").ok()


def test_a_file_that_could_pass_for_another_format_is_warned_of(convert, tmp_path):
    result = convert(["2", "yam"], "glove-text", values=[[1], [3]]).ok()
    assert "--source-format glove-text" in result.err
    table = open_table(tmp_path / "out", source_format="glove-text")
    assert table.lookup(["2", "yam"]).tolist() == [[1], [3]]


def test_float64_is_never_rounded_in_silence(convert, tmp_path):
    thirds, tenths = np.array([[1, 2], [4, 5]]) / 3, np.array([[1, 2], [3, 4]]) / 10
    convert(["fig", "yam"], "word2vec-binary", values=thirds).fails("--dtype float32")
    convert(["fig", "yam"], "word2vec-binary", "--dtype", "float32", values=thirds).ok()
    assert same_bits(open_table(tmp_path / "out").matrix.to_array(), thirds.astype(np.float32))
    assert convert(["fig", "yam"], "word2vec-text", values=thirds).ok().err == ""
    assert same_bits(open_table(tmp_path / "out").matrix.to_array(), thirds)
    for to in ("glove-text", "jsonl"):
        assert convert(["fig", "yam"], to, values=tenths).ok().err == ""
        assert open_table(tmp_path / "out").matrix.to_array().tolist() == tenths.tolist()


@pytest.mark.parametrize("to", [*WORD_FORMATS, "npy", "projector"])
def test_a_padding_id_that_is_lost_gets_a_note(convert, to):
    assert "--padding-idx 1" in convert(["fig", "yam"], to, padding_idx=1).ok().err
    assert "--padding-idx none" in convert(["<pad>", "yam"], to).ok().err


def test_selected_rows_are_numbered_again(source, tmp_path):
    out = tmp_path / "out.safetensors"
    run("convert", source, "--rows", "2,0", "--dtype", "float64", "-o", out).ok()
    table = open_table(out)
    assert (list(table.vocab.tokens), table.padding_idx) == (["王", "<pad>"], 1)
    assert table.dtype == "float64"
    assert same_bits(table.matrix.to_array(), VALUES[[2, 0]].astype(np.float64))
    assert "padding row" in run("convert", source, "--match", "王", "-o", out, "--force").ok().err
    run("convert", source, "--match", "absent", "-o", out, "--force").fails("no row is selected")


@pytest.mark.parametrize(
    ("name", "to"),
    [
        ("a.safetensors", "safetensors"),
        ("a.vec", "word2vec-text"),
        ("a.npy", "npy"),
        ("a.pt", "torch"),
        ("a.pth", "torch"),
    ],
)
def test_the_suffix_names_the_format(source, tmp_path, name, to):
    assert run("convert", source, "-o", tmp_path / name, "--format", "json").json()["format"] == to


def test_outputs_that_are_refused(source, tmp_path, write):
    for name in ("a.bin", "a.txt", "a.tsv"):
        run("convert", source, "-o", tmp_path / name).fails("--to")
    run("convert", source, "--to", "vec", "-o", tmp_path / "a.vec.gz").fails("then compress it")
    run("convert", source, "--to", "gguf", "-o", tmp_path / "a").fails("cannot write gguf")
    run("convert", source, "-o", source, "--force").fails("it is a source")
    old = write("old.vec", "old")
    run("convert", source, "-o", old).fails("--force")
    assert old.read_text() == "old"


def test_from_a_compressed_stream(tmp_path):
    run("convert", "-", "-o", tmp_path / "a.vec", stdin=gzip.compress(b"fig 1 2\nyam 3 4\n")).ok()
    assert (tmp_path / "a.vec").read_text() == "2 2\nfig 1.0 2.0\nyam 3.0 4.0\n"


@pytest.mark.parametrize("to", WORD_FORMATS)
def test_a_lookup_in_word_vectors_imports_nothing_heavy(convert, tmp_path, to):
    convert(["fig", "yam"], to).ok()
    heavy = {"torch", "transformers", "pyarrow", "pandas", "gzip", "zipfile", "tarfile"}
    assert not imported_by("lookup", tmp_path / "out", "yam") & heavy

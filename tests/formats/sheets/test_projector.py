import numpy as np
import pytest

from embcli import EmbcliError, open_table
from embcli.formats.sheets import projector
from embcli.storage.outputs import writing
from tests.formats.text_reading import read, refusal
from tests.support import same_bits, save_table

TOKENS = [
    *["\ufefffig", "", " ", None, "a\tb", "\n", "x\r", "\u3000", " the", "日本", "caf\udcc3"],
    *["\\", "\\n", "\\x41", "\\x09", "\\none", "\\empty", "\\\t", '"', "fig 9"],
]


def export(tmp_path, name, values, tokens):
    table = open_table(save_table(tmp_path / "table", values, tokens))
    with writing(force=False) as outputs:
        projector.write(table, tmp_path / name, outputs)
    return tmp_path / name


@pytest.mark.filterwarnings("ignore:.*not valid UTF-8")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("name", "labels"), [("tensors.tsv", "metadata.tsv"), ("out.tsv", "out.metadata.tsv")]
)
def test_round_trip_with_one_visible_label_a_row(tmp_path, dtype, name, labels):
    values = np.random.default_rng(0).normal(size=(len(TOKENS) + 1, 3)).astype(dtype)
    path = export(tmp_path, name, values, TOKENS)
    lines = (tmp_path / labels).read_bytes().decode().split("\n")[:-1]
    assert len(lines) == len(values)
    assert all(line.strip() and "\t" not in line for line in lines)
    assert same_bits(np.loadtxt(path, delimiter="\t"), values)
    table = open_table(path, vocab=tmp_path / labels)
    assert (list(table.vocab.tokens), table.dtype) == ([*TOKENS, None], dtype.__name__)
    assert same_bits(table.matrix.to_array(), values)


def test_a_table_with_no_tokens_has_no_metadata(tmp_path):
    export(tmp_path, "tensors.tsv", [[1, 2]], None)
    assert not (tmp_path / "metadata.tsv").exists()


def test_one_column_is_refused(tmp_path):
    with pytest.raises(EmbcliError, match="two columns"):
        export(tmp_path, "tensors.tsv", [[1], [2]], ["a", "b"])


def test_one_column_of_metadata_has_no_header():
    found = read("word\nfig\nyam\n", rows=2, name="metadata.tsv")
    assert found.tokens == ["fig", "yam"]
    assert "3 labels for 2 rows" in refusal("fruit\nfig\nyam\n", rows=2, name="metadata.tsv")
    assert read("word\nfig\nyam\n", rows=2).tokens == ["fig", "yam"]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("colour\tlabel\nred\tfig\n\nblue\tyam\n", {"name": "metadata.tsv"}),
        ("count\tword\n9\tfig\n4\tyam\n", {"name": "metadata.tsv"}),
        ("fruit\tcolour\nfig\tred\nyam\tblue\n", {"name": "labels.tsv"}),
        ("fruit\tsize\nfig\t1\nyam\t2\n", {"source_format": "projector"}),
        ("fig\tred\nyam\tblue\n", {"name": "labels.tsv"}),
    ],
)
def test_several_columns(text, options):
    assert read(text, rows=2, **options).tokens == ["fig", "yam"]


def test_labels_that_torch_left_unescaped():
    found = read("\\n\n \n\\x41\n\\\\\n", rows=4, name="metadata.tsv")
    assert found.tokens == ["\\n", " ", "\\x41", "\\\\"]
    assert "the projector skips them" in found.said


@pytest.mark.parametrize(
    "text",
    [
        "word\tcount\rfig\t9\rred yam\t4\r",
        '"word"\t"count"\n"fig"\t"9"\n"red yam"\t"4"\n',
        "word;count\nfig;9\nred yam;4\n",
        "word,count\nfig,9\nred yam,4\n",
        "Fruit report\t\n\t\nword\tcount\nfig\t9\nred yam\t4\n",
        "# Exported: today\nword\tcount\nfig\t9\nred yam\t4\n",
    ],
)
def test_metadata_that_a_spreadsheet_saved_again(text):
    assert read(text, rows=2, name="metadata.tsv").tokens == ["fig", "red yam"]

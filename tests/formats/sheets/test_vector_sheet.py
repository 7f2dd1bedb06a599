import csv
import io
import time

import numpy as np
import pytest

from embcli import open_table
from tests.formats.text_reading import read, refusal
from tests.support import run, same_bits, save_table

VALUES = [[0.5, -1.25], [3, 0.125], [1e-3, 2]]


@pytest.mark.parametrize(
    "text",
    [
        "fig,0.5,-1.25\nred yam,3,.125\noat,1e-3,2\n",
        "fig\t0.5\t-1.25\t\r\nred yam\t3\t0.125\t\r\n\r\noat\t0.001\t2\t",
        "fig, 0.5, -1.25\nred yam, 3, 0.125\noat, 0.001, 2\n",
        "0.5,-1.25,fig\n3,0.125,red yam\n0.001,2,oat\n",
        "sep=;\nfig;0,5;-1,25;;\n;;;;\nred yam;3;0,125;;\noat;1E-03;2;;\n",
        'fig,"0,5","-1,25"\n"red yam",3,"0,125"\noat,"0,001",2\n',
        "My vectors\n\nword,x,y\nfig,0.5,-1.25\nred yam,3,0.125\noat,0.001,2\n",
        "word,sweet,sour\nfig,0.5,-1.25\nred yam,3,0.125\noat,0.001,2\n",
        ",0,1\nfig,0.5,-1.25\nred yam,3,0.125\noat,0.001,2\n",
        "V1\tV2\nfig\t0.5\t-1.25\nred yam\t3\t0.125\noat\t0.001\t2\n",
        "d1,d0,token,id\n-1.25,0.5,fig,0\n0.125,3,red yam,1\n2,0.001,oat,2\n",
        "token,count,dim_1,dim_2\nfig,9,0.5,-1.25\nred yam,4,3,0.125\noat,1,0.001,2\n",
        'text,embedding\nfig,"[0.5, -1.25]"\nred yam,"[3, 0.125]"\noat,"[0.001, 2]"\n',
        "fig,0.5 -1.25\nred yam,3.0 0.125\noat,0.001 2\n",
        "0\t0\t7\tfig\t0.5\t-1.25\n0\t1\t2\tred yam\t3.0\t0.125\n1\t0\t5\toat\t0.001\t2.0\n",
    ],
)
def test_sheets_as_people_save_them(text):
    found = read(text)
    assert found.tokens == ["fig", "red yam", "oat"]
    assert found.values.dtype == np.float32
    assert same_bits(found.values, np.float32(VALUES))


@pytest.mark.parametrize("delimiter", [" ", ",", "\t", ";", ", "])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("header", ["", "saved by a script\nat some time"])
def test_savetxt(delimiter, dtype, header):
    values = np.random.default_rng(0).normal(size=(5, 3)).astype(dtype)
    np.savetxt(text := io.StringIO(), values, delimiter=delimiter, header=header)
    found = read(text.getvalue())
    assert (found.tokens, found.values.dtype) == ([], dtype)
    assert same_bits(found.values, values)


@pytest.mark.parametrize("delimiter", ["\t", ","])
def test_titles_above_bare_vectors_are_skipped_with_a_note(delimiter):
    found = read("My vectors\nSaved today\n\n0.5,1\n2,3.5\n1.5,4\n".replace(",", delimiter))
    assert found.values.tolist() == [[0.5, 1], [2, 3.5], [1.5, 4]]
    assert "begin at line 4" in found.said


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_another_writers_tokens_are_not_unescaped(delimiter):
    tokens = ["\\", "\\\\", "-", "'-", '"', 'a"b']
    rows = [["token", "d0", "d1"], *([token, 0.5, 1] for token in tokens)]
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    assert read(text.getvalue()).tokens == tokens


def test_a_norm_beside_some_columns_is_pointed_out():
    found = read("0\ta\t2.5\t0.5\n1\tb\t3.5\t-1.5\n2\tc\t1.5\t0.25\n")
    assert found.values.shape == (3, 2)
    assert "if it is the norm column" in found.said


def test_width_one_needs_its_format():
    assert read("fig,0.5\nyam,2\n").values is None
    assert read("fig,0.5\nyam,2\n", source_format="csv").values.tolist() == [[0.5], [2]]
    assert read("0.5\n2\n", source_format="numbers").values.tolist() == [[0.5], [2]]


def test_whole_numbers_before_fractions_are_tokens_unless_told():
    text = "17,0.5,1.5\n4,2.5,3.5\n"
    assert read(text).tokens == ["17", "4"]
    assert "--source-format numbers" in read(text).said
    assert read(text, source_format="numbers").values.shape == (2, 3)


def test_dtype_float64_parses_at_full_precision():
    assert read("fig,0.1,0.2\n", dtype="float64").values.tolist() == [[0.1, 0.2]]


def test_one_long_number_anywhere_makes_the_table_float64():
    text = "".join(f"w{row},0.1,0.2\n" for row in range(30_000)) + "last,0.1234567890123,1\n"
    values = read(text).values
    assert (len(values), values[0, 0], values[-1, 0]) == (30_001, 0.1, 0.1234567890123)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("fig,1,2\nyam,3\noat,5,6\n", "line 2: 1 value"),
        ("fig,1,2\nyam,3,4,5\noat,5,6\n", "line 2: 3 values"),
        ("id,token,d0,d1\n0,fig,1,2\n1\n2,oat,5,6\n", "line 3"),
        ("token,d0,d1\nfig,1,2\nyam,,4\n", "line 3: '' is not a number"),
        ('token,d0,d1\n"a\nb",1,2\nyam,1_0,4\n', "line 4: '1_0' is not a number"),
        ("0.5,1.5\n2.5,x\n3.5,1.5\n", "line 2: 'x' is not a number"),
        ("fig;1,234;0.5\nyam;2.5;1.5\n", "line 1: '1,234' is not a number"),
        ("id,token,d0\n0,fig,1\n1,yam,2\nTotal,,3\n", "line 4: 'Total' is not an ID"),
        ("1,2,fig\n3,4\n5,6,oat\n", "line 2: 2 columns"),
        ("ねこ,1,2\nいぬ,3,4\n".encode("shift_jis"), "--encoding shift_jis"),
    ],
)
def test_faults_are_named_with_their_line(text, cause):
    assert cause in refusal(text)


TOKENS = ["<pad>", "a\tb\r\n", " the", '"', ",", "=1", "'=", "\\n", None, "007", "x\udcc3", "\0;"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("sheet", ["tsv", "csv"])
@pytest.mark.parametrize("flags", [[], ["--no-header"], ["--norm"], ["--norm", "--no-header"]])
def test_show_table_reads_back_exactly(tmp_path, dtype, sheet, flags):
    values = np.random.default_rng(0).normal(size=(len(TOKENS), 5)).astype(dtype)
    values[0], values[1] = 0, [np.nan, np.inf, -np.inf, -0.0, np.finfo(dtype).smallest_subnormal]
    table = save_table(tmp_path / "table", values, TOKENS)
    found = read(run("show-table", table, "--format", sheet, *flags).ok().stdout)
    assert (found.tokens, found.values.dtype) == (TOKENS, dtype)
    assert same_bits(found.values, values)


def test_a_number_beyond_float32_in_embclis_output_shows_float64():
    assert read("id\ttoken\td0\n0\tfig\t1e+300\n1\tyam\t1e-60\n").values.tolist() == [
        [1e300],
        [1e-60],
    ]


@pytest.mark.parametrize("header", ["id\ttoken\td2\td5\n", ""])
@pytest.mark.parametrize("tokens", [("1990", "7"), ("", ""), ("fig", "1.5"), (" 7", "fig")])
def test_a_subset_says_that_its_ids_are_new(header, tokens):
    found = read(header + "4\t{}\t0.5\t1.5\n9\t{}\t2.5\t3.5\n".format(*tokens))
    assert found.tokens == [token or None for token in tokens]
    assert found.values.tolist() == [[0.5, 1.5], [2.5, 3.5]]
    assert "says '4' and is ID 0" in found.said


def test_lookups_output_reads_back(tmp_path):
    table = save_table(tmp_path / "table", VALUES, ["fig", "yam", "oat"])
    found = read(run("lookup", table, "oat", "fig").ok().stdout)
    assert found.tokens == ["oat", "fig"]
    assert same_bits(found.values, np.float32(VALUES)[[2, 0]])


def test_a_large_sheet_is_parsed_once(write, cache_dir):
    values = np.random.default_rng(0).normal(size=(5000, 100)).astype(np.float32)
    lines = (
        f"w{at}," + ",".join(f"{x:.9g}" for x in row) for at, row in enumerate(values.tolist())
    )
    path = write("big.csv", "\n".join(lines))
    time.sleep(0.05)  # a file is not cached within the clock tick that wrote it
    for _ in range(2):
        table = open_table(path)
        assert same_bits(table.matrix.to_array(), values)
        assert table.vocab.tokens.find(["w4999"]) == [(4999,)]
        assert len(list(cache_dir.glob("sheet-*"))) == 1

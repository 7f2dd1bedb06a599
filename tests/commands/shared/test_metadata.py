"""--metadata: files written by pandas and pyarrow, and how each command shows their columns."""

import gzip
import pickle

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

import embcli
from embcli.commands.browse.queries import Explorer
from tests.commands.support import assert_same_as_command
from tests.support import run, save_table

ROWS = np.array([[1, 0], [1, 0.01], [0, 1], [-1, 0.5]], np.float32)
TOKENS = ["a", "b", "c", "d"]
FRAME = pd.DataFrame(
    {
        "title": ['One, "first"', "Two\nlines", "三\tタブ", None],
        "year": [2001, 2002, 2003, 2004],
        "zip": ["01234", "99999", "00001", "12345"],
        "weight": [0.5, None, 2.0, 1e-7],
    }
)
RECORDS = FRAME.astype(object).where(FRAME.notna(), None).to_dict("records")


@pytest.fixture
def words(tmp_path):
    return save_table(tmp_path / "words.safetensors", ROWS, TOKENS)


@pytest.fixture
def bare(tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    return tmp_path / "rows.npy"


@pytest.fixture
def file(tmp_path):
    def write(content):
        path = tmp_path / "meta.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def shown(source, metadata, *options):
    result = run("show-table", source, "--metadata", metadata, *options, "--format", "json")
    own = ("id", "token", "vector")
    return [{key: cell for key, cell in row.items() if key not in own} for row in result.json()]


@pytest.mark.parametrize(
    "content",
    [
        lambda: FRAME.to_csv(index=False),
        lambda: FRAME.to_csv(index=False, sep="\t", lineterminator="\r\n"),
        lambda: FRAME.to_csv(index=False, sep=";").encode("utf-8-sig") + b"\n\n",
        lambda: FRAME.to_csv(index=False).encode("utf-16"),
        lambda: gzip.compress(FRAME.to_csv(index=False).encode()),
        lambda: FRAME.set_index(pd.Index([7, 3, 9, 1])).to_parquet(row_group_size=3),
    ],
    ids=["csv", "tsv", "semicolons", "utf-16", "gzip", "parquet"],
)
def test_columns_are_attached_in_order_and_as_they_were_written(bare, file, content):
    assert shown(bare, file(content())) == RECORDS


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ('x\tn\n"\t1\n"open\t2\nit\'s "so"\t3\nNA\t4\n', ['"', '"open', 'it\'s "so"', "NA"]),
        ("x\none, two\n\nnull\n1e5\n", ["one, two", None, "null", "1e5"]),
        ("x\n12345678901234567890\n1\n2\n3\n", ["12345678901234567890", "1", "2", "3"]),
        ("x\n3.10\n3.1\n3.9\n3.11\n", ["3.10", "3.1", "3.9", "3.11"]),
        ("x\n3\n3.0\n1e+5\n0.1\n", ["3", "3.0", "1e+5", "0.1"]),
        ("x\n0.10000000000000001\n0.1\n0.2\n0.3\n", ["0.10000000000000001", "0.1", "0.2", "0.3"]),
        ("x\nDoe, Ann\nRoe, Bo\nPoe, Cy\nLee, Di\n", ["Doe, Ann", "Roe, Bo", "Poe, Cy", "Lee, Di"]),
    ],
    ids=range(7),
)
def test_awkward_cells_stay_text(bare, file, content, values):
    assert [row["x"] for row in shown(bare, file(content))] == values


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("word,n\nc,2\na,0\nd,3\nb,1\n", []),
        ("n,token\n2,c\n0,a\n3,d\n1,b\n", []),
        ("id,n\n2,2\n0,0\n3,3\n1,1\n", []),
        ("n,doc\n2,c\n0,a\n9,unknown\n3,d\n1,b\n", ["--metadata-key", "doc"]),
        ("n,row\n2,2.0\n0,0.0\n3,3.0\n1,1.0\n", ["--metadata-key", "row"]),
        ("word,n\nc,0\na,1\nd,2\nb,3\n", ["--metadata-key", "none"]),
        ("id,n\n40,0\n2,1\n1,2\n3,3\n", []),
        (",n\n2,0\n0,1\n3,2\n1,3\n", ["--metadata-key", "none"]),
        ("id,n\n1,0\n2,1\n3,2\n4,3\n", []),
        ("id,n\n3,2\n1,0\n4,3\n2,1\n", ["--metadata-key", "ID"]),
        ("id,n\n3,2\n1,0\n4,3\n2,1\n", ["--metadata-key", "id", "--allow-partial"]),
        ("id,n\n2 ,2\n0 ,0\n3 ,3\n1 ,1\n", []),
        ("word,n\nc ,2\na ,0\nd\u00a0,3\n b,1\n", []),
        ("n,Term\n2,C\n0,A\n3,D\n1,B\n", []),
        ("word,n\na,0\nC,2\nB ,1\nd,3\n", []),
        (",n\nc,2\na,0\nd,3\nb,1\n", []),
        (pd.DataFrame({"n": [2, 0, 3, 1]}, list("cadb")).to_parquet(), []),
    ],
    ids=range(17),
)
def test_a_key_column_names_the_row_of_each_line(words, file, content, options):
    assert [row["n"] for row in shown(words, file(content), *options)] == [0, 1, 2, 3]


def test_a_guessed_key_and_a_doubtful_order_are_reported(words, file):
    shuffled = file("id,n\n2,2\n0,0\n3,3\n1,1\n")
    assert "--metadata-key none" in run("show-table", words, "--metadata", shuffled).ok().err
    misspelt = file("word,n\na,0\nb,1\ncc,2\nd,3\n")
    assert "in 1 row (ID 2)" in run("show-table", words, "--metadata", misspelt).ok().err


@pytest.mark.parametrize(
    ("content", "options", "fragments"),
    [
        ("n\n1\n2\n", [], ["has 2 rows of metadata", "has 4 rows"]),
        ("w\nx\ny\nz\n", [], ["has 3 rows", "has 4 rows", "header"]),
        ("word,n\na,0\nb,1\nc,2\nd,3\ne,4\n", [], ["5 rows", "4 rows", "--metadata-key word"]),
        ("word,n\nc,0\nb,1\na,2\n", [], ["3 rows", "4 rows", "--allow-partial"]),
        ("word,n\nc,0\nb,1\na,2\nz,3\n", [], ["names 3 of the 4 rows", "ID 3, 'd'"]),
        ("word,n\nc,0\nb,1\na,2\nc,3\n", [], ["'c' twice"]),
        ("k,n\nw,0\nx,1\n", ["--metadata-key", "k"], ["has 2 rows", "names 0 of the 4 rows"]),
        ("k,n\n", ["--metadata-key", "z"], ["no column 'z'", "'k' and 'n'"]),
        ("word\na\nb\nc\nd\n", [], ["no column to attach"]),
        ("k,n\n1,2\n3,4,5\n", [], ["line 3", "one cell for each"]),
        ('k,n\n1,2\n3,"4\n5,6\n', [], ["line 3", "quote"]),
        ("n,n\n1,2\n", [], ["several columns named 'n'"]),
        ("n\ncafé\n".encode("latin-1"), [], ["--encoding"]),
        ('{"n": 1}\n', [], ["not a table of metadata"]),
        ("", [], ["meta.txt"]),
        (b"PAR1 cut short", [], ["damaged"]),
        ("id,n\n4,0\n2,1\n1,2\n3,3\n", [], ["from 1", "--metadata-key id", "--metadata-key none"]),
        ("n,doc_id\nw,3\nx,1\ny,0\nz,2\n", [], ["--metadata-key doc_id"]),
        ("word,n\na,0\ncc,2\nbb,1\nd,3\n", [], ["differs from the tokens in 2 rows"]),
        ("word,n\nd,3\nx,2\ny,1\nz,0\n", [], ["names 1 of the 4 rows"]),
    ],
    ids=range(20),
)
def test_a_file_that_does_not_fit_is_refused(words, file, content, options, fragments):
    run("show-table", words, "--metadata", file(content), *options).fails(*fragments)


def test_the_advice_in_those_errors_works(words, file):
    partial = shown(words, file("word,n\nc,2\nb,1\n"), "--allow-partial")
    assert [row["n"] for row in partial] == [None, 1, 2, None]
    latin = file("n\né\nb\né\né\n".encode("latin-1"))
    assert shown(words, latin, "--encoding", "latin-1")[0] == {"n": "é"}
    run("show-table", words, "--metadata-key", "n").fails("no --metadata")


def test_each_command_puts_the_columns_after_its_own(words, file):
    given = ("--metadata", file("topic,score\nw,5\nx,6\ny,7\nz,8\n"))
    header, first = run("neighbors", words, "a", "-k", 1, *given).tsv()
    assert header == ["query", "rank", "id", "token", "score", "topic", "metadata_score"]
    assert first[5:] == ["x", "6"]
    chosen = run("neighbors", words, "--all", "-k", 1, *given, "--fields", "query_topic,topic")
    assert chosen.tsv()[1:] == [["w", "x"], ["x", "w"], ["y", "z"], ["z", "y"]]
    header, pair = run("similarity", words, "--all", "--min-score", 0.99, *given).tsv()
    assert header[3:] == ["a_topic", "b_topic", "a_score", "b_score"]
    assert pair[3:] == ["w", "x", "5", "6"]
    assert run("similarity", words, "c", *given).tsv()[1] == ["2", "c", "y", "7", "1.0"]
    assert run("show-table", words, "--rows", 3, *given, "--fields", "topic").tsv()[1] == ["z"]


def test_metadata_cannot_act_on_a_terminal(bare, file):
    path = file("\x1b[31mname\n\x1b]0;x\x07\nb\nc\nd\n")
    for style in ("table", "markdown"):
        assert "\x1b" not in run("show-table", bare, "--metadata", path, "--format", style).ok().out


def test_parquet_keeps_the_columns_and_brings_them_back(words, file, tmp_path):
    shuffled = FRAME.assign(word=TOKENS).iloc[[2, 0, 3, 1]]
    output = tmp_path / "out.parquet"
    run("convert", words, "--metadata", file(shuffled.to_csv(index=False)), "-o", output).ok()
    pd.testing.assert_frame_equal(pd.read_parquet(output)[FRAME.columns], FRAME)
    assert run("info", output, "--format", "json").json()["metadata"] == list(FRAME.columns)
    assert run("neighbors", output, "a").tsv()[0] == ["query", "rank", "id", "token", "score"]
    assert run("neighbors", output, "a", "--format", "json").json()[0]["year"] == 2002
    assert run("neighbors", output, "a", "--fields", "id,zip").tsv()[1] == ["1", "99999"]
    more = file("year,era\n2004,d\n2003,c\n2002,b\n2001,a\n")
    joined = shown(output, more, "--metadata-key", "year")
    assert [(row["year"], row["era"]) for row in joined[:2]] == [(2001, "a"), (2002, "b")]


def test_python_passes_a_data_frame_or_lists_and_gets_attributes(bare, file):
    path = file(FRAME.to_csv(index=False))
    for given in (FRAME, FRAME.to_dict("list") | {"title": [r["title"] for r in RECORDS]}, path):
        result = embcli.neighbors(ROWS, [2], k=3, metadata=given)
        assert [row.year for row in result] == [2004, 2002, 2001]
    result = embcli.neighbors(bare, all=True, metadata=path)
    assert_same_as_command(result, "neighbors", bare, "--all", "--metadata", path)
    texts = {"text": ["w", "x", "y", "z"]}
    row = embcli.show_table(ROWS, metadata=texts, fields="id,text")[1]
    assert (row.text, row.metadata) == ("x", {"text": "x"})
    table = embcli.open_table(ROWS, metadata=texts).select(np.array([3, 1]))
    assert [row.text for row in embcli.show_table(pickle.loads(pickle.dumps(table)))] == ["z", "x"]
    with pytest.raises(embcli.EmbcliError, match="cannot be read as columns"):
        embcli.show_table(ROWS, metadata=7)


def test_a_format_that_loses_the_columns_says_so(bare, file, tmp_path):
    given = ("--metadata", file(FRAME.to_csv(index=False)))
    assert "lacks 'title'" in run("convert", bare, *given, "-o", tmp_path / "out.pt").ok().err


def test_the_browser_shows_the_columns_on_the_tables_that_they_describe(file, tmp_path):
    path = tmp_path / "model.safetensors"
    save_file({"wte.weight": ROWS, "wpe.weight": ROWS[:3], "lm_head.weight": -ROWS}, path)
    explorer = Explorer.open(path, {"metadata": file("n\n5\n6\n7\n8\n")})
    for tensor, expected in {"wpe.weight": {}, "lm_head.weight": {"n": 6}}.items():
        explorer = explorer.switched_to(tensor)
        assert explorer.rows(np.array([1]))[0].metadata == expected


@pytest.mark.parametrize("id_type", ["uint16", "int64", "Int64", "str"])
def test_a_shuffled_parquet_file_of_many_parts_follows_its_ids(file, id_type):
    ids = np.random.default_rng(0).permutation(500)[:-1]
    frame = pd.DataFrame({"id": ids, "double": 2 * ids}).astype({"id": id_type})
    if id_type == "Int64":
        frame.loc[len(frame)] = [None, -1]
    given = {"metadata": file(frame.to_parquet(row_group_size=50)), "metadata_key": "id"}
    with pytest.warns(embcli.EmbcliWarning, match="names 499 of the 500 rows"):
        rows = embcli.show_table(np.ones((500, 2)), **given, allow_partial=True)
    assert [row.double for row in rows] == [2 * row if row in ids else None for row in range(500)]


PLAIN = "genre,year\ndrama,1995\nsci fi,2001\nnoir,\n,\n"


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "sep=;\r\n" + PLAIN.replace(",", ";").replace("\n", "\r\n"),
        "Films,\n,\n" + PLAIN,
        "Films\nMay 2020\n\n" + PLAIN,
        "# Exported: today\n# Source: here\n" + PLAIN,
        "Films\n" + PLAIN,
        PLAIN.replace(",", "|").replace("noir|", "noir"),
        PLAIN + ",\n,\n",
        PLAIN.replace("\n", ",,\n"),
        PLAIN.replace(",", ", "),
        PLAIN.replace("2001\n", "2001\n  \n"),
    ],
)
def test_what_spreadsheets_and_people_add_around_the_columns(bare, file, text):
    metadata = embcli.open_table(bare, metadata=file(text)).row_metadata
    assert {name: metadata.cells(name, np.arange(4)) for name in metadata.names} == {
        "genre": ["drama", "sci fi", "noir", None],
        "year": [1995, 2001, None, None],
    }


def test_one_column_with_a_gap_has_no_title(bare, file):
    metadata = embcli.open_table(bare, metadata=file('title\nA\n\n"B, The"\nC\n')).row_metadata
    assert metadata.cells("title", np.arange(4)) == ["A", None, "B, The", "C"]


@pytest.mark.parametrize("flag", ["--metadata", "--vocab"])
def test_a_piped_file_leaves_no_input_for_the_items(bare, flag):
    run("neighbors", bare, flag, "-", stdin="n\n1\n2\n3\n4\n").fails(f"{flag} and the items")


def test_lookup_shows_the_columns_of_each_item(words, file):
    given = ("--metadata", file(FRAME.to_csv(index=False)))
    shown = run("lookup", words, "c", "zz", "a", "--missing", "zero", *given, "--fields", "id,year")
    assert shown.tsv() == [["id", "year"], ["2", "2003"], ["", ""], ["0", "2001"]]
    assert embcli.lookup(words, ["b"], metadata=FRAME)[0].zip == "99999"
    assert "--metadata" in run("lookup", words, "a", "--pool", "mean", *given).err


@pytest.mark.parametrize("command", ["check @", "padding @ a"])
def test_a_command_that_cannot_show_the_columns_refuses_them(command, words, file):
    arguments = [words if word == "@" else word for word in command.split()]
    result = run(*arguments, "--metadata", file(FRAME.to_csv(index=False)))
    assert (result.code, "no place for its columns" in result.err) == (2, True)


def test_the_index_of_a_sorted_frame_gets_an_error_whose_advice_works(bare, file):
    path = file(FRAME[["year"]][::-1].to_csv())
    asked = ("show-table", bare, "--metadata", path, "--fields", "year", "--no-header")
    run(*asked).fails("--metadata-key index")
    for key, first in (("index", "2001"), ("none", "2004")):
        result = run(*asked, "--metadata-key", key).ok()
        assert (result.out.split()[0], result.err) == (first, "")
    file(FRAME[["year"]].to_csv())
    assert not run(*asked).ok().err


def test_a_key_that_could_mean_two_tokens_names_neither(file, tmp_path):
    source = save_table(tmp_path / "t", ROWS, ["the", "The", "c", "d"])
    assert shown(source, file("word,n\nThe ,1\nthe ,0\nC,2\nD,3\n"))[1] == {"n": 1}
    path = file("word,n\nc,2\nd,3\nTHE,1\ntHe,0\n")
    run("show-table", source, "--metadata", path).fails("names 2 of the 4 rows")


def test_fields_take_a_header_in_any_letter_case(bare, file):
    path = file("TITLE\nw\nx\ny\nz\n")
    assert run("lookup", bare, 2, "--metadata", path, "--fields", "title").tsv()[1] == ["y"]


def test_a_few_rows_of_a_large_column_of_documents_need_little_memory(file, monkeypatch):
    monkeypatch.setattr("embcli.formats.frames.frame_columns._KEPT_BYTES", 1)
    texts = [f"{row} " * 400 for row in range(3000)]
    path = file(pd.DataFrame({"text": texts}).to_parquet(use_dictionary=False))
    metadata = embcli.open_table(np.ones((3000, 2)), metadata=path).row_metadata
    for ids in ([2999, 5, 1500], [7], [2000, 2000], [1]):
        assert metadata.cells("text", np.array(ids)) == [texts[row] for row in ids]
        assert len(metadata._columns["text"].source._readers["text"]._kept) == 1

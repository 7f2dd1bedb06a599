import json
import random

import numpy as np
import pytest

from embcli import EmbcliError, open_table
from embcli.formats.words import line_fields
from embcli.storage.blob import FileBlob
from tests.formats.damage import cuts_accepted, mutations_refused
from tests.formats.word_support import heard, load, settled
from tests.support import run, same_bits

FIG_YAM = (["fig", "yam"], [[1, 2], [3, 4]], [])


@pytest.mark.parametrize("header", ["", "2 2\n"])
@pytest.mark.parametrize(
    "rows",
    [
        "fig 1 2\nyam 3 4\n",
        "fig 1 2 \nyam 3 4 \n",
        "fig 1 2 \r\nyam 3 4\r\n",
        "fig 1 2\r\r\n\r\r\nyam 3 4\r\r\n",
        "fig\t1 2\nyam\t3 4\n",
        "  fig   1 \t 2\n\n \t\nyam 3  4\n\n",
    ],
)
def test_spacing_and_line_ends(write, header, rows):
    assert load(write("v", header + rows)) == FIG_YAM


@pytest.mark.parametrize(
    "content",
    [
        b"2 2\nfig\t1\t2\nyam\t3\t4\n",
        b"2 2\rfig 1 2\ryam 3 4\r",
        b"\xef\xbb\xbffig 1 2\nyam 3 4\n",
        b"\xef\xbb\xbf2 2\nfig 1 2\nyam 3 4\n",
        "2 2\nfig 1 2\nyam 3 4\n".encode("utf-16"),
    ],
)
def test_tabs_carriage_returns_and_byte_order_marks(write, content):
    assert load(write("v", content)) == FIG_YAM


@pytest.mark.parametrize("header", ["", "12 2\n"])
def test_tokens_stay_as_written(write, header):
    tokens = ["null", "nan", '"', "#", "007", "x\xa0y", "\u2028", "\x85", "a\rb", "\x01", "\v"]
    tokens.append("long" * 40)
    text = header + "".join(f"{token} {place} 0.5\n" for place, token in enumerate(tokens))
    assert load(write("v", text)) == (tokens, [[place, 0.5] for place in range(12)], [])


def test_an_encoding_is_obeyed(write):
    path = write("v", "2 2\n王 1 2\n表 3 4\n".encode("shift_jis"))
    assert load(path, encoding="shift_jis") == (["王", "表"], [[1, 2], [3, 4]], [])


@pytest.mark.parametrize("header", ["", "3 2\n"])
@pytest.mark.parametrize("token", ["red fig", "route 66 west", ". . .", "a\tb", "a  b", "\x01 a"])
def test_a_token_with_spaces_is_found_with_a_warning(write, header, token):
    path = write("v", f"{header}fig 1 2\nyam 5 6\n{token} 3 4\n")
    row, notices = heard(lambda: open_table(path).lookup([token]))
    assert row.tolist() == [[3, 4]]
    assert len(notices) == 1
    assert f"on line {4 if header else 3}" in notices[0]


def test_a_surplus_number_needs_the_option(write):
    path = write("v", "2 2\nfig 1 2\nroute 66 3 4\n")
    table, notices = heard(lambda: open_table(path))
    assert notices == ["1 row has the wrong width and cannot be read: 'route' on line 3"]
    assert table.lookup(["fig"]).tolist() == [[1, 2]]
    with pytest.raises(EmbcliError, match=r"line 3: 3 values(?s:.*)spaces_in_tokens=True"):
        table.lookup([1])
    assert load(path, spaces_in_tokens=True)[:2] == (["fig", "route 66"], [[1, 2], [3, 4]])


def test_a_token_that_was_a_line_end(write):
    path = write("v", "3 2\nfig 1 2\n\n 3 4\nyam 5 6\n")
    with pytest.raises(EmbcliError, match="line 4: a row with no token"):
        load(path)
    assert load(path, spaces_in_tokens=True)[0] == ["fig", "", "yam"]


def test_cut_and_repeated_tokens_keep_their_rows(write):
    tokens, values, notices = load(write("v", b"4 2\ncaf\xc3 1 2\ncaf 3 4\ncaf 5 6\nyam 7 8\n"))
    assert tokens == ["caf\udcc3", "caf", "caf", "yam"]
    assert values == [[1, 2], [3, 4], [5, 6], [7, 8]]
    assert len(notices) == 1
    assert "not valid UTF-8 (ID 0)" in notices[0]


@pytest.mark.parametrize(
    ("text", "message", "kept"),
    [
        ("3 2\nfig 1 2\nyam 3 4\n", "promises 3 rows and the file holds 2", ["fig", "yam"]),
        ("1000000000000 2\nfig 1 2\n", "promises 1,000,000,000,000 rows", ["fig"]),
        ("fig 1 2 3\nyam 4 5", "ends inside line 2", ["fig"]),
        ("fig 1 2 3\nyam 4", "ends inside line 2", ["fig"]),
        ("fig 1 2 3\nyam 4 5 -", "ends inside line 2", ["fig"]),
        ("3 2\nfig 1 2\nyam 3 4.1", "ends inside line 3; the header promises 3", ["fig"]),
    ],
)
def test_a_cut_file_needs_allow_partial(write, text, message, kept):
    path = write("v", text)
    with pytest.raises(EmbcliError, match=f"{message}(?s:.*)allow_partial=True"):
        load(path)
    tokens, _, notices = load(path, allow_partial=True)
    assert tokens == kept
    assert message in notices[0]


def test_doubtful_endings_are_warned_of(write):
    tokens, _, notices = load(write("v", "2 2\nfig 1 2\nyam 3 4\n<unk> 5 6\n"))
    assert tokens == ["fig", "yam", "<unk>"]
    assert notices == ["the header promises 2 rows and the file holds 3; all are kept"]
    _, values, notices = load(write("w", "fig 1 2\nyam 3 4"))
    assert values == [[1, 2], [3, 4]]
    assert "may be cut short" in notices[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fig 1\nyam 3 4\n\nnut 5 6\n", "line 1: 1 value, where the table's width is 2"),
        ("3 2\nfig 1 2\n\nyam\nnut 5 6\n", "line 4: 0 values"),
        ("3 2\nfig 1 2\nyam 3 1_0\nnut 5 6\n", "line 3: '1_0' is not a number"),
        ("2 3\nfig 1 2\nyam 3 4\n", "line 2: 2 values, where the header gives a width of 3"),
        ("1 9999999999\nfig 1 2\n", "past the limit on a table's width"),
        pytest.param(f"fig 1 2\n{'x' * 70000} 3 4\n", "line 2: past the limit on token", id="long"),
    ],
)
def test_faults_name_their_line(write, text, message):
    with pytest.raises(EmbcliError, match=message):
        load(write("v", text))


def test_the_type_follows_the_text(write):
    path = write("v", "1 2\nfig 0.1 0.30000000000000004\n")
    assert load(path)[1] == [[0.1, 0.30000000000000004]]
    path = write("w", "1 2\nfig 0.1 1e60\n")
    with pytest.raises(EmbcliError, match="too large for float32"):
        load(path, dtype="float32")
    assert load(path)[1:] == ([[0.1, 1e60]], [])


def test_glove_binary_is_named(write):
    with pytest.raises(EmbcliError, match=r"GloVe's own \.bin"):
        load(write("v.bin", np.random.default_rng(0).normal(size=(40, 11)).tobytes()))


@pytest.mark.parametrize("seed", range(8))
def test_bulk_counting_agrees_with_the_rules_at_any_chunk_size(write, monkeypatch, seed):
    generator = random.Random(seed)
    monkeypatch.setattr(line_fields, "_CHUNK_BYTES", generator.choice([70, 333, 5000]))
    width, tokens, values, text = generator.choice([1, 3, 40]), [], [], ""
    for _ in range(300):
        words = ["w" * generator.randint(1, 80), "é\x02", "a b", "7", "b 7 c", "\rq"]
        tokens.append(generator.choice(words))
        values.append([generator.randint(-999, 999) / 8 for _ in range(width)])
        gaps = generator.choice([[" "], [" ", "\t", "  "]])
        text += tokens[-1] + "".join(generator.choice(gaps) + str(value) for value in values[-1])
        text += generator.choice(["\n", " \n", "\r\n", "\n\n", "\n \r\n"])
    path = write("v", f"300 {width}\n{text}")
    assert load(path, source_format="word2vec-text")[:2] == (tokens, values)


@pytest.fixture
def large(write):
    values = np.random.default_rng(0).normal(size=(3000, 100)).astype(np.float32)
    rows = [f"w{place} {' '.join(map(str, row))}\n" for place, row in enumerate(values)]
    rows[2000] = "red " + rows[2000]
    return settled(write("large.vec", "3000 100\n" + "".join(rows))), values


def test_the_cache_changes_neither_values_nor_warnings(large, cache_dir):
    path, values = large
    runs = [load(path, no_cache=True), load(path), load(path)]
    assert len(list(cache_dir.glob("word-*"))) == 2
    assert runs[0] == runs[1] == runs[2]
    assert same_bits(runs[0][1], values)
    assert runs[0][2] == ["1 token holds a space or a tab: 'red w2000' on line 2002"]


def test_a_second_lookup_reads_a_small_part(large, cache_dir, monkeypatch):
    path, values = large
    heard(lambda: open_table(path))
    sizes, fill = [], FileBlob.fill

    def counting(self, buffer, offset):
        sizes.append(len(buffer))
        fill(self, buffer, offset)

    monkeypatch.setattr(FileBlob, "fill", counting)
    rows, _ = heard(lambda: open_table(path).lookup(["w2999", "red w2000", "w2999"]))
    assert same_bits(rows, values[[2999, 2000, 2999]])
    assert sum(sizes) < path.stat().st_size / 4


def test_a_bad_row_in_bulk_names_its_line(large, write):
    path = write("bad.vec", large[0].read_text().replace("w2500 ", "w2500 7 "))
    with pytest.raises(EmbcliError, match="line 2502: 101 values"):
        load(path)


def test_damage_gives_a_result_or_an_error():
    data = b"3 2\nfig 1.5 2\nred fig -3e1 4\ncaf\xc3 5 6\n"
    assert cuts_accepted(data, "word2vec-text") == [len(data) - 1]
    assert sum(mutations_refused(data, "word2vec-text", seed) for seed in range(10))
    assert sum(mutations_refused(data[4:], "glove-text", seed) for seed in range(10))


def test_public_files(public):
    files = json.loads((public / "expected.json").read_text())["files"]
    formats = ("word2vec-text", "word2vec-binary", "glove-text")
    files = {name: facts for name, facts in files.items() if facts["format"] in formats}
    assert files
    for name, facts in files.items():
        partial = "error" in facts
        if partial:
            with pytest.raises(EmbcliError, match="promises 3 rows and the file holds 1"):
                open_table(public / name)
        table, notices = heard(lambda n=name, p=partial: open_table(public / n, allow_partial=p))
        assert table.contents.format == facts["format"]
        assert table.shape == (facts["rows"], facts["dim"])
        invalid = facts.get("invalid_token_hex", {})
        assert len(notices) == partial + bool(invalid), name
        for sample in facts["samples"]:
            stored = table.vocab.token(sample["id"]).encode(errors="surrogateescape")
            assert stored.hex() == invalid.get(str(sample["id"]), sample["token"].encode().hex())
            assert same_bits(table.lookup([sample["id"]])[0, :3], np.float32(sample["first3"]))


@pytest.mark.parametrize("row", ["fig 1_0 2", "fig 0,5 1,5"])
def test_badly_written_numbers_under_a_header_are_no_vocabulary(write, row):
    run("lookup", write("v.txt", f"2 2\n{row}\n{row}\n"), 0).fails("line 2", "is not a number")


def test_a_long_number_outside_the_sample_is_never_rounded(write):
    rows = [f"w{row} {'0.5 ' * 49}{16777217 if row == 9 else 1}\n" for row in range(2000)]
    assert load(write("few", "".join(rows[:1000])))[1][9][-1] == 16777217
    with pytest.raises(EmbcliError, match="line 10: a number has more digits"):
        load(write("many", "".join(rows)))

import pytest

from tests.support import SAMPLES, TINY, run, save_table


def found(source, *args, stdin=b"", field="id"):
    """The field of each row, grouped by sequence."""
    sequences = {}
    for row in run("lookup", source, "--format", "json", *args, stdin=stdin).json():
        sequences.setdefault(row["seq"], []).append(row[field])
    return list(sequences.values())


@pytest.fixture
def table_of(tmp_path):
    def make(*tokens):
        values = [[row + 1] for row in range(len(tokens))]
        return save_table(tmp_path / "t.safetensors", values, list(tokens))

    return make


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        (["0", "1", "2"], [[0, 1, 2]]),
        (["0 1 2"], [[0, 1, 2]]),
        (["0,1,2"], [[0, 1, 2]]),
        (["0,", "1,", "2"], [[0, 1, 2]]),
        (["[0, 1]"], [[0, 1]]),
        (["(0, 1)"], [[0, 1]]),
        (["[[0, 1], [2, 3]]"], [[0, 1], [2, 3]]),
        (["[[0,", "1],", "[2]]"], [[0, 1], [2]]),
        (["[0, 1]", "[2]"], [[0, 1], [2]]),
        (["[[0 1]\n [2 3]]"], [[0, 1], [2, 3]]),
        (["tensor([[0, 1]])"], [[0, 1]]),
        (["torch.tensor([0, 1], device='cuda:0')"], [[0, 1]]),
        (["array([[0, 1],\n       [2, 3]], dtype=int32)"], [[0, 1], [2, 3]]),
        (["tensor(3)"], [[3]]),
        (["the", "cat"], [[1, 2]]),
    ],
)
def test_ways_to_write_items(items, expected):
    assert found(TINY, *items) == expected


@pytest.mark.parametrize(
    "text", ["[[0, 1], [2", "[[[0, 1]]]", "[0, [1, 2]]", "tensor([0, ..., 3])"]
)
def test_a_broken_list_is_named_as_one(text):
    run("lookup", TINY, text).fails("not a list of IDs")


@pytest.mark.parametrize(
    "token", ["007", "1e5", "+1", "1_0", "１", "1.0", "-0", "1,000", "[]", ","]
)
def test_what_only_looks_like_a_number_is_a_token(table_of, token):
    assert found(table_of("a", "b", token), "--", token) == [[2]]


def test_one_token_makes_all_items_tokens(table_of):
    assert found(table_of("a", "0", ","), "a", "0") == [[0, 1]]
    assert found(table_of("a", "0", ","), "0", ",", "0") == [[1, 2, 1]]


def test_an_integer_that_is_also_a_token_gets_one_warning(table_of):
    source = table_of("a", "b", "1", "0")
    result = run("lookup", source, 1, 0).ok()
    assert result.err.count("warning") == 1
    assert "ID 1 ('b')" in result.err
    assert "with ID 2" in result.err
    assert run("lookup", source, 1, "--ids").err == ""
    assert found(source, 1, "--tokens") == [[2]]
    assert run("lookup", table_of("a", "1"), 1).err == ""


def test_ids_flag_refuses_a_token():
    run("lookup", TINY, 1, "cat", "--ids").fails("'cat' is not an ID")


@pytest.mark.parametrize(
    ("stdin", "expected"),
    [
        ("1 2\n3\n", [[1, 2], [3]]),
        ("1,2\r\n3", [[1, 2], [3]]),
        ("1 2\r3\r", [[1, 2], [3]]),
        ("the\r\ncat\r", [[1], [2]]),
        ("\ufeff1\t2\n", [[1, 2]]),
        ("tensor([[1, 2],\n        [3, 0]])\n", [[1, 2], [3, 0]]),
        ("\nthe\ncat\n", [[1], [2]]),
        ("", []),
    ],
)
@pytest.mark.parametrize("dash", [[], ["-"]])
def test_each_line_of_stdin_is_a_sequence(stdin, expected, dash):
    assert found(TINY, *dash, stdin=stdin) == expected


def test_a_blank_line_keeps_its_sequence_number():
    assert found(TINY, stdin="1\n\n2\n", field="seq") == [[0], [2]]


def test_empty_input_gives_a_header_and_no_rows():
    assert len(run("lookup", TINY).tsv()) == 1


def test_the_first_line_decides_between_ids_and_tokens(table_of):
    run("lookup", TINY, stdin="1\n2\ncat\n").fails("line 3", "--tokens")
    run("lookup", TINY, stdin="1\n[[1, 2],\n").fails("line 2", "never closed")
    assert found(table_of("a", "b", "0"), stdin="a\n0\n") == [[0], [2]]


def test_line_numbers_hold_across_reads():
    run("lookup", TINY, stdin="1\n" * 50_000 + "2 9\n").fails("ID 9", "line 50001", "position 1")


def test_source_and_items_cannot_both_be_stdin():
    run("lookup", "-", stdin="a\nb\n").fails("cannot both")
    result = run("lookup", "-", "b", stdin="a\nb\n")
    assert result.tsv()[1][2:4] == ["1", "b"]


def test_a_token_matches_in_its_stored_or_readable_form(write):
    source = write("vocab.json", '{"king": 0, "Ġking": 1, "Ġqueen": 2}')
    assert found(source, "king", "Ġking", " king") == [[0, 1, 1]]
    rows = run("lookup", source, 0, 1, "--format", "json").json()
    assert "text" not in rows[0]
    assert (rows[1]["token"], rows[1]["text"]) == ("Ġking", " king")


def test_normalisation_is_a_last_resort_and_is_reported(table_of):
    source = table_of("caf\u00e9", "cafe\u0301", "e\u0301te\u0301", "\ufb01n")
    assert found(source, "cafe\u0301", "caf\u00e9", "\u00e9t\u00e9", "fin") == [[1, 0, 2, 3]]
    assert "normalisation" in run("lookup", source, "\u00e9t\u00e9").err


def test_an_unknown_token_suggests_close_ones():
    run("lookup", TINY, "the", "Cat").fails("'Cat'", "position 1", "Did you mean 'cat'")
    run("lookup", SAMPLES / "vocab.txt", "qeuen").fails("'queen'")


def test_an_id_out_of_range_names_itself_its_place_and_the_range():
    run("lookup", TINY, 1, 4).fails("ID 4", "position 1", "0 to 3")
    run("lookup", TINY, "--", -1).fails("ID -1", "0 to 3")
    run("lookup", TINY, 10**30).fails(str(10**30), "0 to 3")
    run("lookup", TINY, -1).fails("Put --")


def test_a_token_beyond_the_table_says_to_resize(tmp_path):
    source = save_table(tmp_path / "t.safetensors", [[1], [2], [3]], ["a", "b", "c", "[NEW]"])
    for item in (3, "[NEW]"):
        run("lookup", source, item).fails("ID 3", "[NEW]", "position 0", "0 to 2", "resize")


def test_missing_items_can_be_replaced_or_skipped_and_are_counted(table_of):
    source = table_of("a", "<unk>", "b")
    items = ("a", "zz", "b", "yy")
    assert found(source, *items, "--missing", "unk") == [[0, 1, 2, 1]]
    assert found(source, *items, "--missing", "zero", field="vector") == [[[1], [0], [3], [0]]]
    assert found(source, *items, "--missing", "zero") == [[0, None, 2, None]]
    assert found(source, *items, "--missing", "skip", field="pos") == [[0, 2]]
    assert found(source, 0, 7, "--missing", "skip") == [[0]]
    assert "2 unknown items" in run("lookup", source, *items, "--missing", "skip").err
    assert run("lookup", source, *items, "--missing", "skip", "--quiet").err == ""
    run("lookup", TINY, "zz", "--missing", "unk").fails("<unk>", "--missing zero")


def test_a_repeated_token_gives_the_first_row_and_names_both(table_of):
    source = table_of("fig", "yam", "fig")
    assert found(source, "fig") == [[0]]
    assert "IDs 0 and 2" in run("lookup", source, "fig").err


def test_text_splits_at_whitespace_and_notes_unknown_words():
    arguments = (SAMPLES / "vocab.txt", "--text", "the  cat\tsat", "a zebra")
    assert found(*arguments, field="token") == [["the", "cat", "sat"], ["a", "<unk>"]]
    assert "'zebra'" in run("lookup", *arguments).err
    run("lookup", TINY, "--text", "the zebra").fails("'zebra'")
    run("lookup", *arguments, "--missing", "error").fails("'zebra'")


@pytest.mark.parametrize(
    ("sentence", "tokens"),
    [
        ("私は猫が好きです。", "私 は 猫 が 好き です 。"),
        ("東京都に住んでいます", "東京都 に 住んで い ます"),
        ("私は\u3000日本語をPythonで勉強します", "私 は 日本語 を <unk> で 勉強 し ます"),
        ("麒麟がｺｰﾋｰを飲みました", "<unk> が コーヒー を 飲み ました"),
        ("猫か\u3099好き", "猫 が 好き"),
    ],
)
def test_japanese_is_split_by_longest_match(sentence, tokens):
    assert found(SAMPLES / "vocab-ja.txt", "--text", sentence, field="token") == [tokens.split()]


def test_text_in_a_byte_level_vocabulary_means_letters_not_bytes(write):
    source = write("vocab.json", '{"é": 0, "Ã©": 1, "£": 2, "Ġa": 3}')
    assert found(source, "é") == [[0]]
    assert found(source, "--text", "é e\u0301 Ġa") == [[1, 1, 3]]
    run("lookup", source, "--text", "£").fails("unknown token '£'", "--tokenizer")


@pytest.mark.parametrize("stdin", ["[\n  1,\n  2\n]\n", "1;2\n", "1.0 2.0\n", "the\n1\n"])
def test_ids_that_were_read_as_tokens_are_told_so(stdin):
    run("lookup", TINY, stdin=stdin).fails("read as tokens", "--ids")


def test_items_in_another_encoding_are_told_so():
    source, stdin = SAMPLES / "vocab-ja.txt", "猫\n".encode("shift_jis")
    run("lookup", source, stdin=stdin).fails("must be UTF-8")
    assert "not UTF-8" in run("lookup", source, "--text", stdin=stdin).ok().err


@pytest.mark.parametrize("command", ["padding", "compare-onehot"])
def test_an_item_flag_needs_items(command):
    run(command, TINY, "--text", stdin="the cat\n").fails("--text can have no effect", "or - to")


def test_item_flags_that_contradict_each_other():
    run("lookup", TINY, 1, "--ids", "--tokens").fails("exclude")
    run("lookup", TINY, 1, "--no-special").fails("--text")
    run("lookup", "random:4", "cat").fails("no vocabulary", "--vocab")


@pytest.mark.parametrize("command", [["trace"], ["plot", "-o", "unmade.png"]])
def test_item_flags_need_items(command):
    run(*command, TINY, "--text").fails("--text", "no items")

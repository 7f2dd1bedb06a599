import csv
import io

import pytest

from tests.formats.text_reading import read, refusal

AWKWARD = ["[PAD]", '"', ",", ";", "#", "1990", "null", "nan", "new york", "\\", "'-", "=", "a,b"]


@pytest.mark.parametrize(
    "text",
    [
        "fig 9\nred yam 4\noat 4\n",
        "  9 fig\n  4 red yam\n  4 oat\n",
        "oat 2\nfig 0\nred yam 1\n",
        "2 oat 4\n0 fig 9\n1 red yam 4\n",
        "fig\t0\nred yam\t-1.5\noat\t-2e1\n",
        "fig,9\r\nred yam,4\r\n\r\noat,4",
        "fig,9\rred yam,4\roat,4\r",
        "fig, 9\nred yam, 4\noat, 4\n",
        "2, oat\n0, fig\n1, red yam\n",
        "fig;0,5\nred yam;0,25\noat;1\n",
        "token,count\nfig,9\nred yam,4\noat,\n",
        '"Count";"Word"\n"1,900";"fig"\n"4";"red yam"\n"4";"oat"\n',
        "sep=;\nword;id;;\noat;2;;\n;;;\nfig;0;;\nred yam;1;;\n",
        "My words\nExported,2020-01-01\n\nToken ID,Token\n0,fig\n1,red yam\n2,oat\n",
        "My words\t\t\nid\tword\tpos\n0\tfig\tN\n1\tred yam\tN\n2\toat\tN\n",
        ",token,count\n5,fig,9\n3,red yam,4\n4,oat,4\n",
        "id,name\n0.0,fig\n1.0,red yam\n2.0,oat\n",
        "単語,頻度\nfig,9\nred yam,4\noat,4\n",
        "token count\nfig 9\nred yam 4\noat 4\n",
        "word,tag\nfig,N\nred yam,N\noat,N\n",
        '"fig"\n"red yam"\n"oat"\n',
        "fig,\nred yam,\noat\n",
        "fig,,\nred yam,,\noat,,\n",
    ],
)
def test_files_as_people_save_them(text):
    assert read(text).tokens == ["fig", "red yam", "oat"]


@pytest.mark.parametrize("header", [[], [["token", "id"]]])
@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_no_token_is_missing_a_quote_or_a_comment(header, delimiter):
    rows = header + [[token, str(index)] for index, token in enumerate(AWKWARD)]
    csv.writer(quoted := io.StringIO(), delimiter=delimiter).writerows(rows)
    assert read(quoted.getvalue()).tokens == AWKWARD
    assert read("".join(delimiter.join(row) + "\n" for row in rows)).tokens == AWKWARD


def test_quoted_cells_keep_their_spaces_and_line_ends():
    assert read('token,n\n" the",1\n"a\r\nb",2\nc,3\n').tokens == [" the", "a\r\nb", "c"]
    assert read("token,n\n the,1\nthe,2\n").tokens == [" the", "the"]


def test_the_reading_of_the_second_column_is_stated():
    assert "read as IDs" in read("yam 1\nfig 0\n").said
    assert "read as counts" in read("yam 2\nfig 1\n").said
    assert "read as scores" in read("yam\t0\nfig\t-1.5\n").said
    assert read("yam 2\nfig 1\n").tokens == ["yam", "fig"]


def test_a_row_of_totals_is_pointed_out():
    assert "line 3, 'Total'" in read("fig,9\nyam,4\nTotal,13\n").said
    assert "warning" not in read("fig,9\nyam,4\ntotal,2\n").said


def test_named_ids_may_have_gaps():
    assert read("id,token\n1,fig\n3,yam\n").tokens == [None, "fig", None, "yam"]


def test_one_column_has_a_header_only_in_a_sheet():
    assert read("token\nfig\nyam\n", name="v.csv").tokens == ["fig", "yam"]
    assert read("token\nfig\nyam\n", 3, name="v.csv").tokens == ["token", "fig", "yam"]
    assert read("token\nfig\nyam\n", name="v.txt").tokens == ["token", "fig", "yam"]
    assert read('fig\n","\n""""\n', name="v.csv").tokens == ["fig", ",", '"']
    assert read('fig\n,\n"\n', name="v.csv").tokens == ["fig", ",", '"']


def test_a_lone_comma_is_a_token_unless_rows_have_empty_cells():
    assert read("token\nfig\n,\nyam\n", name="v.csv").tokens == ["fig", ",", "yam"]
    assert read("token,\nfig,\n,\nyam,\n", name="v.csv").tokens == ["fig", "yam"]


def test_one_column_may_have_a_title_above_its_header():
    for title in ("My words\n", "Fruit\n\n", "My words\nSaved in May\n"):
        assert read(f"{title}word\nfig\nyam\n", name="v.csv").tokens == ["fig", "yam"]
    assert read("the\nword\nfig\n", name="v.csv").tokens == ["the", "word", "fig"]


def test_spaced_ids_and_counts_are_no_vectors():
    found = read("fig 0 9\nyam 1 4\noat 2 4\n")
    assert (found.tokens, found.values) == (["fig", "yam", "oat"], None)


def test_the_header_that_pandas_makes_up_is_pointed_out():
    for text in (",0\nfig,9\nyam,4\n", "0,1\nfig,9\nyam,4\n", ",0\n0,fig\n1,yam\n"):
        assert "pandas" in refusal(text)
    assert read(",0\nfig,1\nyam,2\n").tokens == ["", "fig", "yam"]
    assert "pandas" in read("0\nfig\nyam\n", name="v.csv").said
    assert read("0\n1\nfig\n", name="v.csv").said == ""


def test_rows_that_may_be_no_tokens_are_pointed_out():
    assert "line 3 repeats the header" in refusal("word,n\nfig,9\nword,n\nyam,4\noat,1\n")
    assert read("word,n\nfig,9\nword,4\n").said == ""
    assert "no token (line 3)" in read("word,n\nfig,9\n,4\n").said


def test_one_column_may_be_quoted_only_far_down():
    words = [f"w{number}" for number in range(500)]
    text = "\n".join([*words, '","', '""""'])
    assert read(text, name="v.csv").tokens == [*words, ",", '"']
    assert read(text, name="v.txt").tokens == [*words, '","', '""""']


def test_numbers_can_be_tokens_of_a_vocabulary():
    assert read("1990 9\n7 4\n3 2\n", rows=3).tokens == ["1990", "7", "3"]
    assert read("token,count\n1990,9\n7,4\n").tokens == ["1990", "7"]


def test_embclis_own_columns_are_unescaped():
    assert read("id\ttoken\n0\ta\\tb\n1\t\n2\t\\\\\n").tokens == ["a\tb", None, "\\"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("fig 9\nyam 4\noat\n", "line 3: 1 column"),
        ("fig 9\nyam 4\nred oat\nrye 1\n", "line 3: 'oat' is not a count"),
        ("My words\nfig,9\nyam,4\n", "If it is a title"),
        ("token,count\n,9\n,4\n", "holds no tokens"),
        ("fig,9\nyam,4,4\noat,1\n", "line 2: 3 columns"),
        ("id,token\n0,fig\nx,yam\n2,oat\n", "line 3: 'x' is not an ID"),
        ("id,token\n0,fig\n0,yam\n", "line 3: 'fig' and 'yam' both have ID 0"),
        ("id,token\n0,fig\n99999999999,yam\n", "line 3: past the limit on token IDs"),
        ('token,n\nfig,1\n"yam,2\noat,3\n', "line 3: not valid CSV"),
        ("単語,頻度\nねこ,9\nいぬ,4\n".encode("shift_jis"), "--encoding shift_jis"),
    ],
)
def test_faults_are_named_with_their_line(text, cause):
    assert cause in refusal(text)


SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
FILLERS = ["madeupword0000", "madeupword0001"]


@pytest.mark.parametrize(
    ("rows", "options", "expected"),
    [
        (None, {}, ["fig", "yam"]),
        (2, {}, ["fig", "yam"]),
        (3, {}, ["fig", "yam"]),
        (6, {}, [*SPECIALS, "fig", "yam"]),
        (7, {}, [*SPECIALS, "fig", "yam", "<mask>"]),
        (None, {"source_format": "fairseq"}, [*SPECIALS, "fig", "yam"]),
        (9, {"source_format": "fairseq"}, [*SPECIALS, "fig", "yam", *FILLERS, "<mask>"]),
    ],
)
def test_fairseq_or_glove_goes_by_the_rows(rows, options, expected):
    found = read("fig 9\nyam 4\n", rows, **options)
    is_fairseq = expected[0] == "<s>"
    assert found.tokens == expected
    assert found.vocab.declared_padding_id == (1 if is_fairseq else None)
    assert ("line 1 is ID 4" if is_fairseq else "from 0") in found.said


def test_fairseqs_own_marks():
    found = read("fig 9\nyam 4\nmadeupword0000 0\nmadeupword0001 0\n")
    assert found.tokens == [*SPECIALS, "fig", "yam", *FILLERS]
    assert read("fig 9\n<unk> 4 #fairseq:overwrite\n").tokens == [*SPECIALS, "fig", "<unk>"]


def test_a_sentencepiece_vocab_matches_its_model(public):
    import sentencepiece

    model = sentencepiece.SentencePieceProcessor(str(public / "sentencepiece/test_model.model"))
    pieces = [model.id_to_piece(index) for index in range(len(model))]
    text = "".join(f"{piece}\t{model.get_score(at):g}\n" for at, piece in enumerate(pieces))
    assert "\r" in pieces
    assert read(text).tokens == pieces


def test_word2vecs_vocabulary_with_cut_tokens(public):
    found = read((public / "gensim/w2v_keyedvectors_load_test.vocab").read_bytes())
    assert [token[:5] for token in found.tokens] == ["ありがとう", "どういたし"]
    assert "2 tokens are not valid UTF-8" in found.said

import random

import pytest

from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.core.notices import EmbcliWarning, recording
from embcli.core.options import OpenOptions
from embcli.formats.datasets import tagged
from embcli.formats.datasets.tagged import read_tagged
from embcli.storage.blob import MemoryBlob

PAIRS = "the\tDET\ncat\tNOUN\n\nit\tPRON\nran\tVERB\n"
EXPECTED = [(["the", "cat"], ["DET", "NOUN"]), (["it", "ran"], ["PRON", "VERB"])]
CONLLU = """\
# sent_id = 1
# text = del río
1-2 del _ _ _ _ _ _ _ _
1 de de ADP E _ 3 case _ _
2 el el DET D _ 3 det _ _
2.1 es ser AUX V _ _ _ 0:root _
3 río río NOUN N _ 0 root _ _

1 # # SYM S _ 0 root _ _
2 " " PUNCT F _ 1 punct _ _
""".replace(" ", "\t")


def read(text, column=None, **options):
    data = text.encode() if isinstance(text, str) else text
    return read_tagged(MemoryBlob(data, "data"), OpenOptions(**options), column)


@pytest.mark.parametrize(
    "text",
    [
        PAIRS,
        PAIRS.rstrip(),
        PAIRS.encode("utf-16"),
        PAIRS.encode("utf-8-sig"),
        *(PAIRS.replace("\n", end) for end in ("\r\n", "\r", " \n", "\t\n")),
        *(PAIRS.replace("\t", gap) for gap in (" ", "   ", ",", "; ", "|", "\t\t")),
        PAIRS.replace("\t", " ", 1),
        PAIRS.replace("\n\n", "\n\t\n\n"),
        f"# a comment\n{PAIRS}",
        f"Word\tTag\n{PAIRS}",
        f"My tagged corpus\n\n{PAIRS}",
        "sep=;\nCorpus, 2020\n\nTAG;WORD\nDET;the\nNOUN;cat\n;\nPRON;it\nVERB;ran\n",
        "Sentence #,Word,POS\nS1,the,DET\n,cat,NOUN\nS2,it,PRON\n,ran,VERB\n",
        "label\tsent_id\ttoken\tnote\nDET\t1\tthe\nNOUN\t1\tcat\tx\nPRON\t2\tit\nVERB\t2\tran\n",
        f"-DOCSTART-\tO\n\n{PAIRS}",
        '"the","DET"\n"cat","NOUN"\n,\n"it","PRON"\n"ran","VERB"\n',
    ],
)
def test_pairs_as_people_save_them(text):
    assert read(text) == EXPECTED


@pytest.mark.parametrize("gap", ["\t", " "])
def test_punctuation_and_numbers_are_words(gap):
    words = ["1", "#", '"', ",", ";", "''", "a\u00a0b"]
    assert read("".join(f"{word}{gap}X\n" for word in words)) == [(words, ["X"] * len(words))]


def test_a_tab_lets_a_token_hold_spaces():
    assert read("New York\tPROPN\nis\tAUX\n")[0].words == ["New York", "is"]


def test_conllu_leaves_out_ranges_and_empty_nodes():
    expected = [(["de", "el", "río"], ["ADP", "DET", "NOUN"]), (["#", '"'], ["SYM", "PUNCT"])]
    assert read(CONLLU) == read(CONLLU.replace("\t", " ")) == expected
    assert read(CONLLU.replace("\n\n", "\n")) == expected
    assert read(CONLLU.encode("cp1252"), encoding="cp1252") == expected
    assert read(CONLLU, column=5)[0].tags == ["E", "D", "N"]


def test_stray_tags_are_pointed_out():
    with recording() as notices:
        read("My corpus\n\n" + PAIRS * 30)
    assert [notice.message for notice in notices] == ["1 tag occurs only once: 'corpus' (line 1)"]
    with pytest.warns(EmbcliWarning, match="line 6: the tags 'noun' and 'NOUN'"):
        read(PAIRS + "dog\tnoun\n")


def test_a_column_chooses_among_several_tags():
    assert read("EU NNP B-NP B-ORG\n", column=4) == [(["EU"], ["B-ORG"])]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no tagged words"),
        (PAIRS + "dog\n", "line 6: 'dog' has 1 field, not 2"),
        (PAIRS + "\tX\n", "line 6"),
        ("EU NNP B-NP B-ORG\n", "tag_column="),
        ("word,pos,ner\nEU,NNP,B-ORG\n", "tag_column=3 for 'ner'"),
        ("1\tthe\tDET\n2\tcat\tNOUN\n", "tag_column="),
        (CONLLU[:-12], "line 10: .* columns, where CoNLL-U has 10"),
        (CONLLU.replace("NOUN", "_"), "line 7: 'río' has no tag"),
        (CONLLU.replace("3\trío", "4\trío"), "line 7: word 4 follows word 2"),
        (CONLLU.encode("cp1252"), "not UTF-8"),
    ],
)
def test_faults_name_their_line(text, message):
    with pytest.raises(EmbcliError, match=message):
        read(text)


@pytest.mark.filterwarnings("ignore::embcli.core.notices.EmbcliWarning")
@pytest.mark.parametrize("text", [PAIRS, CONLLU])
def test_damage_gives_sentences_or_an_error(text):
    data, rng = text.encode(), random.Random(0)
    inputs = [data[:length] for length in range(len(data))]
    for _ in range(1000):
        place = rng.randrange(len(data))
        inputs.append(data[:place] + bytes([rng.choice(b'\0\t\r\n ",#1\xff')]) + data[place + 1 :])
    for damaged in inputs:
        try:
            sentences = read(damaged)
        except EmbcliError:
            continue
        assert all(len(words) == len(tags) > 0 for words, tags in sentences)


def test_a_comment_with_a_comma_is_not_a_word():
    text = "# Tagged in May, by hand\n#,SYM\n#cats,X\n"
    assert read(text) == [(["#", "#cats"], ["SYM", "X"])]


@pytest.mark.parametrize(
    "text",
    [
        "word\ttag\n" + (PAIRS + "\n# a note\n \t\n-DOCSTART-\tO\n") * 100,
        (PAIRS.replace("\t", ",") + '"",\n\ufeff\n').replace("\n", "\r\n") * 100,
        (PAIRS.replace("\t", " ") + "\n").replace("\n", "\r") * 100,
        (CONLLU + "\n") * 80,
    ],
    ids=["tsv", "csv", "spaces", "conllu"],
)
def test_a_corpus_past_the_limit_is_refused_before_it_is_parsed(text, monkeypatch):
    monkeypatch.setattr(limits, "TAGGED_WORDS", limits.TAGGED_WORDS._replace(most=400))
    assert sum(len(words) for words, _ in read(text)) == 400
    monkeypatch.setattr(limits, "TAGGED_WORDS", limits.TAGGED_WORDS._replace(most=398))
    monkeypatch.delattr(tagged, "_sentences")
    with pytest.raises(EmbcliError, match="past the limit on the size of a tagged corpus"):
        read(text)

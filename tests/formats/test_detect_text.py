import random

import pytest

from embcli.core.options import OpenOptions
from embcli.formats.detect import detect
from embcli.storage.blob import MemoryBlob
from tests.formats.text_reading import read, refusal

FORMATS = {
    "word2vec-text": [
        "2 2\nfig 1 2\nyam 3 4\n",
        "2 2\r\nfig\t1 2 \r\nyam\t3 4 \r\n",
        "2 2\nfig\t1\t2\nyam\t3\t4\n",
        "2 1\nfig 0.5\nyam 1\n",
        "2 2\n7 1 2\n8 3 4\n",
        "3 2\nfig 1 2\n\n 3 4\nyam 5 6\n",
        "2 2\nfig 1",
        "\ufeff2 2\nfig 1 2\nred fig 3 4\n",
    ],
    "glove-text": [
        "fig 1 2\nyam 3 4\n",
        "fig 1 2 3\nyam 4",
        "fig 1 2 3\nyam 4 5",
        "fig\t1 2\nyam\t3 4\n",
        ", 1 2\n; 3 4\n",
        '" 1 2\n# 3 4\n',
        "# 1 2\n5 3 4\n",
        "word 0 1\nfig 2 3\n",
        "17 0.5 0.25\n4 0.125 1.5\n",
        "[1] 0.5 0.25\n[2] 0.125 1.5\n",
        "fig " + "0.123456 " * 9000 + "\n",
    ],
    "token-list": [
        "fig",
        '[PAD]\n"\n,\n#\n1990\n',
        "[1]\n[2]\n",
        '{\n"\n}\n[\n]\n',
        "1990\n7\n007\n1e5\n",
        "0.5\n1.5\n",
        "new york\nfig\nlos angeles\n",
        "windows 10\nfig\nyam\n",
        "class 1\nclass 2\nclass 3\n",
        "the united states of america\nfrance\njapan\n",
        "token\nfig\nyam\n",
        "1,000\n2,500\n30\n",
        "new york\nword count\nlos angeles\nsan jose\n",
        "1,000\nfig\nyam\n",
        "".join(f"{chr(code)}\n" for code in range(256) if code != 10),
    ],
    "token-columns": [
        "fig 9\nyam 4\n",
        "1990 25\nfig 9\nyam 4\n",
        "0 fig\n1 yam\n",
        "fig\t-1.5\nyam\t-2\n",
        "token,id,count\nfig,0,9\nyam,1,4\n",
        "token id count\nfig 0 9\nyam 1 4\n",
        "word,count,idf\nfig,9,0.5\nyam,4,0.25\n",
        "fig,0,9\nyam,1,4\n",
    ],
    "csv": ["fig,1,2\nyam,3,4\n", "id,token,d0\n0,fig,1.0\n", "fig;0,5;1\nyam;2;0,25\n"],
    "tsv": ["fig\t1\t2\nyam\t3\t4\n", "token d0 d1\nfig 1 2\n"],
    "projector": ["1\t2\n3\t4\n", "0.5\t2\t1\n3\t4\t1\n"],
    "numbers": ["1 2 3\n4 5 6\n", "0.5 1.5\n2.5 3.5\n", "0.5,1.5\n2.5,3.5\n"],
    "vocab-json": ['{"model": 0, "added_tokens": 1}', '[\n "fig"\n]', '["fig"]\n', "[null]"],
    "jsonl": ['{"token": "fig"}\n{"token": "yam"}\n', '{"vector": [1, 2]}\n'],
    "json-rows": ['[{"token": "fig", "v": [0.5]}]', '[{"movieId": 1, "title": "Fig"}]'],
    "vocab-python": ["['fig',\n \"don't\",\n 'yam']\n", "{\n 'fig': 0,\n 'oat': 1,\n}\n"],
    "token-line": ["fig,yam,oat\n"],
    "tiktoken": ["IQ== 0\nIg== 1\nIw== 2\n"],
    "tokenizer-json": ['{"version": "1.0", "added_tokens": []}', '{"model": {"vocab": {}}}'],
    "fairseq": ["fig 9\n<unk> 4 #fairseq:overwrite\n"],
}


@pytest.mark.parametrize(
    ("expected", "text"),
    [(name, text) for name, texts in FORMATS.items() for text in texts],
    ids=lambda value: value[:24],
)
def test_the_format_is_told_from_the_content(expected, text):
    assert detect(MemoryBlob(text.encode(), "file"), OpenOptions()) == expected


PROSE = "It was late, and the kettle had long gone cold.\nNobody came to the door, though.\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("\ufeff \n\r\n", "is empty"),
        (random.Random(0).randbytes(5000), "binary file"),
        (bytes(range(256)), "binary file"),
        (b"\x01" + bytes(300), "binary file"),
        (PROSE, "--from-corpus"),
        ("# Title\n\n" + PROSE + "\n- one\n- two\n", "running text"),
        ("The cat sat.\nA dog ran.\n", "running text"),
        ("今日は朝から雨が降っていた。\n駅まで歩いて、電車に乗った。\n", "running text"),
        ("a fine film all round\t1\nnot worth the ticket price\t0\n", "running text"),
        ("fig yam oat", "one token a line"),
        ('{"hidden_size": 768, "model_type": "bert"}', "'model_type' is not an ID"),
        ('{"hidden_size": 768, "layers": 12}', "not IDs"),
        ("id,name,age\n0,ann,31\n1,bo,44\n", "none is plainly the tokens"),
        ("date,price,volume\n2020-01-01,1.5,30\n2020-01-02,2.5,10\n", "none is plainly"),
        ("name,city\nann,rome\nbo,oslo\n", "none is plainly"),
        ("token,id,count\n", "a header and no rows"),
        ('// saved today\n{"fig": 0, "yam": 1}\n', "JSON after other text"),
        ("```text\nfig\nyam\n```\n", "Markdown fence"),
        ("```\ntoken,count\nfig,9\nyam,4\n```\n", "Markdown fence"),
        ("'fig',\n\"don't\",\n'yam'\n", "Python's quotes"),
        ("fig: 0\noat: 1\nyam: 2\n", "a number joined to it, as in 'fig: 0'"),
        ("猫\u30009\n犬\u30004\n鳥\u30001\n", "a number joined"),
        ("0: fig\n1: oat\n2: yam\n", "a number and a colon"),
        ("- fig\n- oat\n- yam\n", "a bullet"),
        ("\t-1.5\n\t-2.5\n", "none is plainly"),
        ("#version: 0.2\nĠ t\nĠ a\n", "merge rules"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_what_is_no_table_is_named(content, cause):
    assert cause in refusal(content)


@pytest.mark.parametrize(
    "text", ["9:30\n10:45\n11:00\n", "len=1\nlen=2\nlen=3\n", "'s\n'n'\n'em\n", "a=1\nb=2\nc\n"]
)
def test_tokens_may_look_like_markup(text):
    assert read(text).tokens == text.split()


def test_sentences_may_label_the_rows_of_a_table():
    assert read(PROSE, rows=2).tokens == PROSE.splitlines()
    assert "running text" in refusal(PROSE, rows=7)


def test_detection_reads_only_the_start():
    class Counting(MemoryBlob):
        furthest = 0

        def fill(self, buffer, offset):
            self.furthest = max(self.furthest, offset + len(buffer))
            super().fill(buffer, offset)

    file = Counting(b"".join(b"w%d\n" % number for number in range(200_000)), "file")
    assert detect(file, OpenOptions()) == "token-list"
    assert file.furthest <= 64 << 10


def test_a_very_long_line_is_judged_without_being_split():
    assert "running text" in refusal("the cat sat " * 200_000)
    assert "line 1: past the limit on a table's width" in refusal("1," * 1_100_000)


def test_an_endless_line_names_the_limit():
    assert "line 1: past the limit on line length" in refusal(b"a" * (33 << 20))

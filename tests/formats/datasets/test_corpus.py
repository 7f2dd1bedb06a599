from collections import Counter

import pytest

from embcli import EmbcliError
from embcli.core.options import OpenOptions
from embcli.formats.datasets.corpus import count_tokens
from embcli.storage.blob import MemoryBlob


def count(data, split="whitespace", **options):
    return list(count_tokens(MemoryBlob(data, "corpus"), OpenOptions(**options), split).items())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_tokens_come_in_the_order_first_seen(encoding):
    data = "yam fig\r\n\tfig\u3000猫".encode(encoding)
    assert count(data) == [("yam", 1), ("fig", 2), ("猫", 1)]
    assert count(data, "char") == [
        *dict.fromkeys("yam", 1).items(),
        *dict.fromkeys("fig", 2).items(),
        ("猫", 1),
    ]


@pytest.mark.parametrize("shift", range(4))
def test_no_word_or_character_is_cut_between_reads(shift):
    text = " " * shift + "日本語 é " * 90_000
    assert count(text.encode()) == list(Counter(text.split()).items())
    assert count(text.encode(), "char") == [(character, 90_000) for character in "日本語é"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b" \n", "is empty"),
        (bytes(range(256)) * 4, "binary file"),
        ("cat\nねこ いぬ".encode("shift_jis"), "line 2: not UTF-8; it looks like Shift-JIS"),
        ("猫".encode() * 30_000, "split=.char."),
    ],
    ids=range(4),
)
def test_faults_are_named(data, cause):
    with pytest.raises(EmbcliError, match=cause):
        count(data)


def test_another_encoding():
    assert count("ねこ ねこ".encode("shift_jis"), encoding="shift_jis") == [("ねこ", 2)]

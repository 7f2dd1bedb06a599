import numpy as np
import pytest

from embcli import EmbcliError, open_table
from embcli.formats.words import word_binary
from embcli.storage.blob import MemoryBlob
from tests.formats.damage import cuts_accepted, mutations_refused
from tests.formats.word_support import floats, heard, load, settled
from tests.support import same_bits

both_endings = pytest.mark.parametrize("end", [b"", b"\n"])
RANDOM = np.random.default_rng(0).normal(size=(3000, 100)).astype(np.float32)


def binary(tokens, values, end=b"", header=None):
    rows = [token + b" " + floats(*row) + end for token, row in zip(tokens, values, strict=True)]
    return (header or b"%d %d\n" % (len(tokens), len(values[0]))) + b"".join(rows)


@both_endings
def test_rows_with_or_without_a_line_feed(write, end):
    path = write("v", binary([b"fig", b"yam"], [[1, 2], [3, 4]], end))
    assert load(path) == (["fig", "yam"], [[1, 2], [3, 4]], [])


@both_endings
def test_a_vector_may_hold_spaces_and_line_feeds(write, end):
    values = np.frombuffer(b"\n \n  \n \n" * 2, "<f4").reshape(2, 2).tolist()
    path = write("v", binary([b"fig", b"yam"], values, end))
    assert load(path, source_format="word2vec-binary") == (["fig", "yam"], values, [])


def test_a_large_file_from_gensim_with_and_without_the_cache(tmp_path, cache_dir):
    models = pytest.importorskip("gensim.models")
    vectors, tokens = models.KeyedVectors(100), [f"é{place}" for place in range(3000)]
    vectors.add_vectors(tokens, RANDOM)
    vectors.save_word2vec_format(str(tmp_path / "v"), binary=True)
    for no_cache in (True, False, False):
        table = open_table(settled(tmp_path / "v"), no_cache=no_cache)
        assert list(table.vocab.tokens) == tokens
        assert same_bits(table.matrix.to_array(), RANDOM)
        assert same_bits(table.lookup(["é2999", "é7", "é2999"]), RANDOM[[2999, 7, 2999]])
    assert len(list(cache_dir.glob("word-index-*"))) == 1


@both_endings
@pytest.mark.parametrize("values", [[[1, 2], [3, 4]], RANDOM[:2, :5]])
def test_a_token_with_a_space_is_an_error_that_names_the_row(write, end, values):
    with pytest.raises(EmbcliError, match=r"ID 1 does not begin with a token.*ID 0, 'red'"):
        load(write("v", binary([b"red fig", b"yam"], values, end)))
    with pytest.raises(EmbcliError, match=r"last row \(ID 1, 'red'\).*holds a space"):
        load(write("w", binary([b"yam", b"red fig"], values, end)))


@both_endings
@pytest.mark.parametrize("header", [b"20 9\n", b"20 11\n"])
def test_a_wrong_width_is_an_error(write, end, header):
    with pytest.raises(EmbcliError):
        load(write("v", binary([b"word%d" % n for n in range(20)], RANDOM[:20, :10], end, header)))


@both_endings
def test_the_header_is_checked_against_the_rows(write, end):
    rows = ([b"fig", b"yam"], [[1, 2], [3, 4]], end)
    tokens, _, notices = load(write("more", binary(*rows, b"1 2\n")))
    assert (tokens, len(notices)) == (["fig", "yam"], 1)
    with pytest.raises(EmbcliError, match="promises 3 rows and the file holds 2"):
        load(write("fewer", binary(*rows, b"3 2\n")))
    cut = write("cut", binary(*rows)[:-3])
    with pytest.raises(EmbcliError, match="ends inside the row of ID 1"):
        load(cut)
    assert load(cut, allow_partial=True)[:2] == (["fig"], [[1, 2]])


def test_tokens_in_another_encoding(write):
    path = write("v", binary([b"fig", "王".encode("euc_jp")], [[1, 2], [3, 4]]))
    tokens, _, notices = load(path)
    assert tokens == ["fig", "\udcb2\udca6"]
    assert "not valid UTF-8 (ID 1)" in notices[0]
    assert load(path, encoding="euc_jp") == (["fig", "王"], [[1, 2], [3, 4]], [])
    with pytest.raises(EmbcliError, match="token of ID 1 is not valid ascii"):
        load(path, encoding="ascii")


@pytest.mark.parametrize(
    ("data", "is_binary"),
    [
        (b"2 1\nfig 1.25\nyam 2.25\n", False),
        (b"2 1\nfig 1,5\nyam 2,5\n", False),
        (b"2 2\n\x01\xe9 1 2\n\0 3 4\n", False),
        (b"1 1\nfig " + floats(0.1), True),
        (b"1 2\nfig 7\n\x80?" + floats(2), True),
    ],
)
def test_binary_is_told_from_text(data, is_binary):
    assert word_binary.recognise(MemoryBlob(data, "v")) is is_binary


def test_an_endless_token_is_refused(write):
    path = write("v", b"1 2\n" + b"x" * 3_000_000)
    with pytest.raises(EmbcliError, match="limit on token length"):
        heard(lambda: open_table(path, source_format="word2vec-binary"))


@both_endings
def test_damage_gives_a_result_or_an_error(end):
    data = binary([b"fig", b"caf\xc3", b"yam"], RANDOM[:3, :2], end)
    assert cuts_accepted(data, "word2vec-binary") == [len(data) - 1] * len(end)
    assert all(mutations_refused(data, "word2vec-binary", seed) for seed in range(10))

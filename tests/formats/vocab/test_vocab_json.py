import json

import pytest

from tests.formats.text_reading import read, refusal


@pytest.mark.parametrize(
    "text",
    [
        '{"yam": 1, "fig": 0}',
        '{"yam": 1.0, "fig": 0.0}',
        '{"1": "yam", "0": "fig"}',
        '{"yam": "1", "fig": "0"}',
        '\ufeff[\r\n "fig",\r\n "yam"\r\n]\r\n',
        '[["yam", 1], ["fig", 0]]',
        '[["fig", -1.5], ["yam", -2]]',
        '[{"id": 1, "token": "yam"}, {"id": 0, "token": "fig"}]',
        '{"size": 2, "token2id": {"fig": 0, "yam": 1}}',
    ],
)
def test_each_shape_gives_the_same_tokens(text):
    assert read(text).tokens == read(text.removeprefix("\ufeff").encode("utf-16")).tokens
    assert read(text).tokens == ["fig", "yam"]


def test_numbers_can_be_tokens():
    assert read('{"1": 0, "0": 1}').tokens == ["1", "0"]
    assert read('{"1": "0", "0": "7"}').tokens == ["7", "0"]


def test_ids_with_gaps_have_no_token():
    found = read('{"fig": 1, "yam": 4}')
    assert found.tokens == [None, "fig", None, None, "yam"]
    assert "3 IDs have no token" in found.said


def test_a_repeated_key_keeps_both_ids():
    assert read('{"fig": 2, "yam": 1, "fig": 0}').tokens == ["fig", "yam", "fig"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"fig": 0, "yam": 0}', "'fig' and 'yam' both have ID 0"),
        ('{"0": "fig", "0": "yam"}', "both have ID 0"),
        ('{"fig": 0, "yam": -1}', "negative ID -1"),
        ('{"fig": 0, "yam": 1000000000000}', "limit on token IDs"),
        ('{"fig": 0, "yam": true}', "'yam' is not an ID"),
        ('{"fig": 0, "yam": 1.5}', "'yam' is not an ID"),
        ('{"the": 900, "of": 400}', "counts or settings"),
        ('{"the": 120, "of": 30, "fig": 1}', "counts or settings"),
        ('["fig", 7]', "item 1"),
        ('{"fig": 0,\n"yam": ', "line 2: not valid JSON"),
        ('{"a": ' * 500, "JSON nesting"),
        ('{"猫": 0, "ねこ": 1}'.encode("shift_jis"), "--encoding shift_jis"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_faults_are_named(text, cause):
    assert cause in refusal(text)


def test_any_lone_surrogate_becomes_bytes():
    found = read(r'["a\udcc3", "\ud83d"]')
    assert found.tokens == ["a\udcc3", "\udced\udca0\udcbd"]
    assert "2 tokens are not valid UTF-8" in found.said


def test_gpt2(hub_model):
    data = (hub_model("openai-community/gpt2") / "vocab.json").read_bytes()
    expected, found = json.loads(data), read(data)
    assert (found.tokens, found.said) == (sorted(expected, key=expected.get), "")
    assert found.vocab.match([" king"]) == [(expected["Ġking"],)]


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
@pytest.mark.parametrize("width", [2, 9000])
def test_other_layouts_of_a_data_frame_are_refused(orient, width):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"tokens": ["fig", "yam"], "embedding": [[0.5] * width] * 2})
    assert 'orient="records"' in refusal(frame.to_json(orient=orient))


def test_scores_beside_a_vocabulary_do_not_make_it_a_data_frame():
    assert read('{"vocab": {"fig": 0}, "scores": {"fig": 0.5}}').tokens == ["fig"]


def test_ids_far_apart_keep_their_places():
    tokens = read('{"yam": 99999, "fig": 0, "pea": 16384}').tokens
    placed = {row: token for row, token in enumerate(tokens) if token}
    assert (len(tokens), placed) == (100_000, {0: "fig", 16384: "pea", 99999: "yam"})

import pytest

from tests.support import run


@pytest.mark.parametrize("source", ["sample:vocab-ja", "sample:vectors-ja"])
def test_the_tagger_learns_what_only_context_can_tell(source, tmp_path):
    out = tmp_path / "tagger.safetensors"
    data = run("train", source, "sample:tagged-ja", "-o", out, "--format", "json").ok().json()
    assert data["unknown_words"] == 0
    assert data["accuracy"] > data["word_baseline_accuracy"] > data["baseline_accuracy"]
    sentences = ("私は英語を勉強します。", "私は英語の勉強が好きです。")
    tags = run("trace", out, "--text", *sentences, "--format", "json").ok().json()["predicted_tags"]
    assert [sentence[4] for sentence in tags] == ["VERB", "NOUN"]


@pytest.mark.parametrize(
    ("word", "nearest"),
    [
        ("猫", {"犬", "魚", "鳥"}),
        ("東京", {"大阪", "日本", "東京都"}),
        ("先生", {"学校", "学生", "勉強"}),
        ("電車", {"駅"}),
        ("今日", {"明日"}),
    ],
)
def test_neighbours_are_related_words(word, nearest):
    result = run("neighbors", "sample:vectors-ja", word, "-k", len(nearest), "--format", "json")
    assert {row["token"] for row in result.ok().json()} == nearest

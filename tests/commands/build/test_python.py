import pytest

import embcli
from tests.commands.support import assert_same_as_command
from tests.support import run

JAPANESE_VECTORS = "猫 1 2\n犬 3 4\n鳥 5 6\n"


@pytest.mark.parametrize(
    ("source", "keywords", "arguments"),
    [
        ("sample:tiny", {"dim": 3, "seed": 4}, ["--dim", 3, "--seed", 4]),
        ("sample:vocab", {"init_from": "sample:vectors"}, ["--init-from", "sample:vectors"]),
        (
            "sample:batch",
            {"from_corpus": True, "specials": ["<pad>", "<unk>"], "max_size": 5},
            ["--from-corpus", "--specials", "<pad>,<unk>", "--max-size", 5],
        ),
    ],
)
def test_the_function_and_the_command_agree(tmp_path, source, keywords, arguments):
    path = tmp_path / "t.safetensors"
    result = embcli.build(source, output=path, **keywords)
    written = path.read_bytes()
    assert_same_as_command(result, "build", source, "-o", path, "--force", *arguments)
    assert path.read_bytes() == written


def test_a_list_of_specials_may_hold_a_comma(tmp_path):
    embcli.build("sample:tiny", tmp_path / "t.safetensors", specials=[",", "a b"])
    assert list(embcli.open_table(tmp_path / "t.safetensors").vocab.tokens)[:2] == [",", "a b"]


def test_a_corpus_is_split_as_text_is(write, tmp_path):
    text, path = "The cat sat on the mat. A <unk>, the CAT's mat!", tmp_path / "t.safetensors"
    splitting = {"split": "words", "lowercase": True}
    embcli.build(write("c.txt", text), path, from_corpus=True, **splitting)
    tokens = list(embcli.open_table(path).vocab.tokens)
    assert tokens[0] == "the"
    assert {"mat", ".", "<unk>"} < set(tokens)
    assert set(tokens) == {row.token for row in embcli.lookup(path, text=text, **splitting)}


def test_no_input_is_replaced(write):
    words, vectors = write("words.txt", "猫\n犬\n"), write("v.vec", JAPANESE_VECTORS)
    for path in (words, vectors):
        with pytest.raises(embcli.EmbcliError, match="it is a source"):
            embcli.build(words, path, to="glove", force=True, init_from=vectors)
    with pytest.raises(embcli.EmbcliError, match="it is a source"):
        embcli.build(words, words, to="glove", force=True, from_corpus=True)


def test_each_source_has_its_own_encoding(write, tmp_path):
    words = write("words.txt", "犬\n猫\n".encode("euc_jp"))
    vectors, out = write("v.txt", JAPANESE_VECTORS.encode("shift_jis")), tmp_path / "t.pt"
    command = ("build", words, "--encoding", "euc_jp", "--init-from", vectors, "-o", out)
    assert "--encoding" not in run(*command).fails("--init-from-encoding").err
    run(*command, "--init-from-encoding", "shift_jis").ok()
    assert embcli.open_table(out).lookup(["犬", "猫"]).tolist() == [[3, 4], [1, 2]]
    with pytest.raises(embcli.EmbcliError, match="there is no init_from="):
        embcli.build("sample:tiny", out, init_from_encoding="shift_jis")


@pytest.mark.parametrize(
    "text",
    [
        "吾輩は猫である。名前はまだ無い。",
        "ねこがすき",
        "猫が好きです\r\n犬も好きです\r\n私は本を読む\r\n",
        "\ufeff　今日はPythonを勉強した。 明日は雨です。\n",
        "我爱北京天安门\n今天天气很好\n",
        "你好，世界。\n再见！\n",
        "ฉันชอบกินข้าวผัดมาก วันนี้อากาศดีมากจริงๆ\n",
        "ខ្ញុំចូលចិត្តអានសៀវភៅណាស់\nថ្ងៃនេះអាកាសធាតុល្អណាស់\n",
        "the cat sat on the mat\n" * 5 + "猫はマットの上に座った。\n",
    ],
)
def test_a_corpus_without_spaces_gets_a_warning_whose_advice_works(write, tmp_path, text):
    command = ("build", write("c.txt", text), "--from-corpus", "-o", tmp_path / "t.pt", "--force")
    assert "no spaces between words" in run(*command).ok().err
    assert "--split char" in run(*command).err
    for split in ("char", "whitespace"):
        assert "warning" not in run(*command, "--split", split).ok().err


@pytest.mark.parametrize(
    "text",
    [
        "吾輩 は 猫 で ある 。 名前 は まだ 無い 。\nインターナショナル な 食べ物 を 取り扱う 。",
        "中华人民共和国 的 首都 是 北京 。 我 爱 北京 天安门 。",
        "ฉัน ชอบ กิน ข้าวผัด มาก",
        "나는 고양이를 좋아합니다. 오늘 날씨가 좋습니다.",
        "the cat sat on the mat\n" * 500 + "猫が好きです。\n",
    ],
)
def test_a_corpus_with_spaces_gets_none(write, tmp_path, text):
    result = run("build", write("c.txt", text), "--from-corpus", "-o", tmp_path / "t.pt")
    assert "warning" not in result.ok().err

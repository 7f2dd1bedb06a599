"""Make the tagged samples and samples/shapes.png: `python -m tests.make_samples`.

The sentences come from the patterns below, whose tags are model-labelled: a language model wrote
them, after the Universal Dependencies tags, and nobody has checked them.
"""

import random
from itertools import pairwise

from tests.support import SAMPLES

# Each slot of a pattern has a tag, and the words that may fill it.
SLOTS = {
    "the": ("DET", "the the the a this that"),
    "my": ("PRON", "my your his her"),
    "she": ("PRON", "he she it"),
    "we": ("PRON", "i you we they"),
    "they": ("PRON", "you we they"),
    "it": ("PRON", "it you her this that"),
    "cat": ("NOUN", "cat dog bird fish horse mouse cow"),
    "king": ("NOUN", "king queen prince man woman boy girl child friend teacher student"),
    "park": ("NOUN", "house river bank tree park garden city mat table door car train spring"),
    "book": ("NOUN", "book money bread milk water tea fish saw train"),
    "day": ("NOUN", "day night morning evening spring"),
    "hobby": ("NOUN", "running walking reading singing"),
    "sat": ("VERB", "sat ran runs sleeps walks sings"),
    "saw": ("VERB", "saw saw ate read wrote likes sees eats reads"),
    "train": ("VERB", "train water park book"),
    "fish": ("VERB", "fish train park bank spring"),
    "reading": ("VERB", "running walking reading singing eating sleeping"),
    "is": ("AUX", "is was"),
    "are": ("AUX", "are were"),
    "big": ("ADJ", "big small old young red green good happy"),
    "often": ("ADV", "quickly slowly often here"),
    "on": ("ADP", "in on at to with from under near"),
    "and": ("CCONJ", "and or but"),
    "not": ("PART", "not"),
    ".": ("PUNCT", ". . . . !"),
    "?": ("PUNCT", "?"),
}
PATTERNS = (
    "the cat sat on the park .",
    "the big cat sat often .",
    "the king saw the book .",
    "my king saw the big book on the park .",
    "she saw it on my park .",
    "we train the cat .",
    "we train my book on the day .",
    "we fish on the park .",
    "we fish often and she sat .",
    "the cat is reading on the park .",
    "they are not reading .",
    "my hobby is big .",
    "is the book big ?",
    "the king and the cat are big .",
    "the book is on the park .",
)
# The words of samples/vocab-ja.txt. The tags of が, から, の and 勉強 depend on the word before.
JAPANESE_SLOTS = {
    "私": ("PRON", "私 あなた 彼 彼女"),
    "猫": ("NOUN", "猫 犬 鳥 ねこ"),
    "学生": ("NOUN", "学生 先生"),
    "本": ("NOUN", "本 日本語 英語"),
    "魚": ("NOUN", "魚 ご飯"),
    "水": ("NOUN", "水 お茶 コーヒー"),
    "学校": ("NOUN", "学校 公園 駅"),
    "電車": ("NOUN", "電車"),
    "今日": ("NOUN", "今日 明日"),
    "雨": ("NOUN", "雨"),
    "天気": ("NOUN", "天気"),
    "英語": ("NOUN", "日本語 英語 コンピュータ"),
    "勉強": ("NOUN", "勉強"),
    "東京": ("PROPN", "東京 京都 大阪 日本"),
    "勉強する": ("VERB", "勉強"),
    "食べ": ("VERB", "食べ"),
    "飲み": ("VERB", "飲み"),
    "読み": ("VERB", "読み"),
    "見": ("VERB", "見"),
    "行き": ("VERB", "行き"),
    "走る": ("VERB", "走る 食べる 読む 見る"),
    "好き": ("ADJ", "好き"),
    "大きい": ("ADJ", "大きい 小さい"),
    "いい": ("ADJ", "いい"),
    "し": ("AUX", "し"),
    "ます": ("AUX", "ます ました"),
    "です": ("AUX", "です"),
    "は": ("ADP", "は は も"),
    "へ": ("ADP", "へ に"),
    **{particle: ("ADP", particle) for particle in ("が", "を", "で", "の", "と", "から", "まで")},
    "けれど": ("SCONJ", "が"),
    "ので": ("SCONJ", "から"),
    "こと": ("SCONJ", "の"),
    "か": ("PART", "か"),
    "、": ("PUNCT", "、"),
    "。": ("PUNCT", "。"),
}
JAPANESE_PATTERNS = (
    "私 は 猫 が 好き です 。",
    "大きい 猫 が 魚 を 食べ ます 。",
    "私 の 猫 は 大きい です 。",
    "学生 は 学校 で 本 を 読み ます 。",
    "私 は 学生 と 水 を 飲み ます か 。",
    "私 は 東京 から 電車 で 行き ます 。",
    "学生 は 学校 から 電車 で 行き ます 。",
    "学生 は 東京 まで 行き ます か 。",
    "私 は 英語 を 勉強する し ます 。",
    "私 は 英語 の 勉強 が 好き です 。",
    "学生 は 走る こと が 好き です 。",
    "今日 は 雨 です けれど 、 私 は 学校 へ 行き ます 。",
    "天気 が いい です ので 、 学校 で 猫 を 見 ます 。",
)
SENTENCES = 300


def tagged_text(slots_by_name=SLOTS, patterns=PATTERNS):
    # Only random() is promised to give the same numbers in every version of Python.
    draw = random.Random(0).random

    def pick(choices):
        return choices[int(draw() * len(choices))]

    sentences = {}
    while len(sentences) < SENTENCES:
        slots = [slots_by_name[name] for name in pick(patterns).split()]
        lines = [f"{pick(words.split())}\t{tag}\n" for tag, words in slots]
        if not any(a == "a\tDET\n" and b[0] in "aeiou" for a, b in pairwise(lines)):
            sentences["".join(lines)] = None
    header = "# Generated sentences with model-labelled tags, for trying embcli train.\n"
    return header + "\n".join(sentences)


def japanese_tagged_text():
    return tagged_text(JAPANESE_SLOTS, JAPANESE_PATTERNS)


def shapes_image():
    """A house under the sun, 64 x 48, in flat colours so that some patches are the same."""
    from PIL import Image, ImageDraw

    image = Image.new("RGB", (64, 48), (135, 190, 235))
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 38, 63, 47), (70, 150, 70))
    draw.ellipse((50, 2, 61, 13), (250, 210, 60))
    draw.rectangle((20, 27, 41, 42), (235, 225, 200))
    draw.polygon([(17, 27), (30, 16), (44, 27)], (180, 60, 50))
    draw.rectangle((28, 33, 33, 42), (90, 60, 40))
    return image


if __name__ == "__main__":
    (SAMPLES / "tagged.txt").write_bytes(tagged_text().encode())
    (SAMPLES / "tagged-ja.txt").write_bytes(japanese_tagged_text().encode())
    shapes_image().save(SAMPLES / "shapes.png")

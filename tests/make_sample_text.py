"""Make samples/text.txt and samples/text-ja.txt: `python -m tests.make_sample_text`.

Each sentence is a pattern whose slots are filled at random. The words of one slot keep the same
company, so training should make them each other's nearest neighbours.
"""

import random

from tests.support import SAMPLES

ENGLISH_SLOTS = {
    "KING": "king queen",
    "PRINCE": "prince princess",
    "MAN": "man woman",
    "BOY": "boy girl",
    "CAT": "cat dog",
    "HORSE": "horse cow goat",
    "CASTLE": "castle palace",
    "TOWN": "town city village",
    "RIVER": "river lake",
    "BREAD": "bread cheese rice",
    "MILK": "milk tea water",
    "RED": "red green blue",
    "TWO": "two three four",
    "MORNING": "morning evening",
}
ENGLISH_PATTERNS = (
    "the KING rules the TOWN from the CASTLE",
    "the old KING wears a RED crown",
    "long live the KING",
    "a MAN bows to the KING",
    "the KING has TWO ships on the RIVER",
    "the young PRINCE dances at the CASTLE",
    "the PRINCE rides a HORSE every MORNING",
    "one day the PRINCE will wear the crown",
    "a MAN sells BREAD in the TOWN",
    "the MAN works hard and drinks MILK",
    "a little BOY plays with a RED ball",
    "the BOY walks to school in the MORNING",
    "the BOY swims across the RIVER",
    "my CAT sleeps on the RED mat",
    "our CAT chased TWO birds this MORNING",
    "the CAT wants a bowl of MILK",
    "the HORSE eats grass by the RIVER",
    "that farm near the TOWN keeps a HORSE",
    "we eat BREAD and drink hot MILK",
    "they cook BREAD for TWO guests",
)
JAPANESE_SLOTS = {
    "KING": "王様 女王",
    "PRINCE": "王子 王女",
    "TEACHER": "先生 学生",
    "CAT": "猫 犬",
    "HORSE": "馬 牛 羊",
    "CASTLE": "城 宮殿",
    "TOKYO": "東京 京都 大阪",
    "RIVER": "川 湖",
    "BREAD": "パン 魚 肉",
    "TEA": "紅茶 コーヒー 牛乳",
    "RED": "赤い 青い 白い",
    "TRAIN": "電車 バス",
    "MORNING": "朝 夜",
}
JAPANESE_PATTERNS = (
    "KING は CASTLE から 国 を 治める 。",
    "KING は RED 冠 を かぶる 。",
    "人々 は KING に 従う 。",
    "若い PRINCE が CASTLE で 踊る 。",
    "PRINCE は MORNING に HORSE と 遊ぶ 。",
    "TEACHER は TRAIN で TOKYO へ 行く 。",
    "TEACHER は 教室 で RED 本 を 読む 。",
    "うち の CAT は MORNING まで 眠る 。",
    "小さい CAT が RED ボール を 追う 。",
    "HORSE が RIVER の そば で 草 を 食べる 。",
    "子供 が RIVER で 泳ぐ 。",
    "私 は BREAD を 焼いて TEA を 飲む 。",
    "TOKYO の 店 で 熱い TEA を 頼む 。",
    "MORNING の TRAIN は 混む 。",
    "市場 で BREAD を 買う 。",
)


def sentences(slots, patterns, count=1500):
    # Only random() is promised to give the same numbers in every version of Python.
    draw = random.Random(0).random

    def pick(choices):
        return choices[int(draw() * len(choices))]

    lines = (
        " ".join(pick(slots.get(word, word).split()) for word in pick(patterns).split())
        for _ in range(count)
    )
    return "".join(f"{line}\n" for line in lines)


LANGUAGES = {
    "text": (ENGLISH_SLOTS, ENGLISH_PATTERNS),
    "text-ja": (JAPANESE_SLOTS, JAPANESE_PATTERNS),
}

if __name__ == "__main__":
    for name, language in LANGUAGES.items():
        (SAMPLES / f"{name}.txt").write_bytes(sentences(*language).encode())

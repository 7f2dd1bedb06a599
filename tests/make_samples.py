"""Make samples/tagged.txt and samples/shapes.png: `python -m tests.make_samples`.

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
SENTENCES = 300


def tagged_text():
    # Only random() is promised to give the same numbers in every version of Python.
    draw = random.Random(0).random

    def pick(choices):
        return choices[int(draw() * len(choices))]

    sentences = {}
    while len(sentences) < SENTENCES:
        slots = [SLOTS[name] for name in pick(PATTERNS).split()]
        lines = [f"{pick(words.split())}\t{tag}\n" for tag, words in slots]
        if not any(a == "a\tDET\n" and b[0] in "aeiou" for a, b in pairwise(lines)):
            sentences["".join(lines)] = None
    header = "# Generated sentences with model-labelled tags, for trying embcli train.\n"
    return header + "\n".join(sentences)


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
    shapes_image().save(SAMPLES / "shapes.png")

"""Tiny SentencePiece models, and texts on which tokenizers disagree."""

import io
import random

import sentencepiece

TEXTS = [
    "Hello world, the fig's ripe.",
    "  two  spaces, a tab\tand\n\nlines  ",
    "In 1990 it cost $1234567.89; WE'LL see",
    "café cafe\u0301 ﬁg 王様 😀",
    "",
]


def trained(**options):
    generator, model = random.Random(0), io.BytesIO()
    words = [
        "the",
        "fig",
        "yam",
        "ripe",
        "hello",
        "world",
        "two",
        "spaces",
        "and",
        "lines",
        "cost",
        "see",
        "café",
        "1990",
    ]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(" ".join(generator.choices(words, k=6)) for _ in range(100)),
        model_writer=model,
        **{"vocab_size": 50, "hard_vocab_limit": False, "minloglevel": 2, **options},
    )
    return model.getvalue()


def reference(data):
    return sentencepiece.SentencePieceProcessor(model_proto=data)

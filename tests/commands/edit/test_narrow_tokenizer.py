"""The shortcuts that spare building a tokenizer, against the tokenizers library."""

import json
import random

import pytest
from tokenizers import Tokenizer

from embcli.formats.tokenizer.document import TokenizerDocument
from embcli.formats.tokenizer.narrow_tokenizer import NarrowTokenizer
from tests.commands.edit import models

ODD = ["naïve 東京 ☃", "ﬁne Ⅷ İstanbul", "e\u0301\tx\n\n  y", "##ing</w>", "Ġ▁", " ", ""]


def assert_splits_alike(document, texts):
    whole = Tokenizer.from_str(json.dumps(document))
    whole.no_padding()
    narrow = NarrowTokenizer(TokenizerDocument(document, "a model"), texts)
    narrow.whole = None  # so that it cannot pass a text on
    for text in texts:
        ids = whole.encode(text, add_special_tokens=False).ids
        assert narrow.split(text) == ids, text
        assert narrow.decode(ids) == whole.decode(ids, skip_special_tokens=False)


@pytest.mark.parametrize("kind", [models.GPT2, models.BERT, models.T5, models.LLAMA, models.PHI])
def test_a_narrow_tokenizer_splits_as_the_whole_one(saved, kind):
    document = models.settings(saved(kind), "tokenizer.json")
    marker = document["added_tokens"][-1]["content"]
    for text in (*ODD, *models.OTHER_TEXT, f"cat{marker}sat {marker} on"):
        assert_splits_alike(document, [text])


@pytest.mark.parametrize("name", ["google-t5/t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_so_does_that_of_a_real_model(hub_model, name):
    document = models.settings(hub_model(name), "tokenizer.json")
    document["model"].setdefault("type", "Unigram")
    assert_splits_alike(document, [*ODD, *models.OTHER_TEXT, "Kubernetes</s>1234<|im_end|>safe"])


def test_added_tokens_are_numbered_as_the_library_numbers_them():
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    choose = random.Random(0)
    for _ in range(200):
        pieces = choose.sample("abcdef", choose.randint(1, 4))
        numbered = dict(zip(pieces, choose.sample(range(7), len(pieces)), strict=True))
        model = choose.choice(
            [
                {"type": "WordLevel", "vocab": numbered, "unk_token": pieces[0]},
                {"type": "Unigram", "vocab": [[piece, 0.0] for piece in pieces], "unk_id": 0},
            ]
        )
        contents = choose.choices("abcdefgh", k=4)
        added = [{"id": choose.randrange(9), "content": each, **flags} for each in contents]
        document = {"model": model, "added_tokens": added}
        tokenizer = Tokenizer.from_str(json.dumps(document))
        assert TokenizerDocument(document, "a model").added_ids == {
            each: tokenizer.token_to_id(each) for each in contents
        }

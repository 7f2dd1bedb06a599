"""Bits per byte after adding 100 frequent words, with rows from `edit` and from transformers.

python -m tests.benchmarks.new_rows [MODEL...]

The words are those that `usage` suggests for Python's language reference, as the standard library
holds it. The text is 10 kB of its paragraphs that use them. Nothing is trained, and each paragraph
is read after the end token, in float32.

Then each model gets the next one's tokenizer, with rows from `edit` and from a plain script. That
text is every tenth paragraph.
"""

import math
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import torch
import transformers

import embcli

MODELS = ("distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")


def paragraphs():
    """The prose, without the code and the tables."""
    parts = (part for name in sorted(topics) for part in topics[name].split("\n\n"))
    prose = (" ".join(part.split()) for part in parts if part.lstrip()[:1].isalpha())
    return [*dict.fromkeys(text for text in prose if len(text) > 80 and text.endswith("."))]


def _using(words, size):
    """The first paragraphs that use at least three of the words."""
    for text in paragraphs():
        if size > 0 and sum(word in text for word in words) >= 3:
            size -= len(text.encode())
            yield text


def _load(name):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return transformers.AutoTokenizer.from_pretrained(name), model


@torch.no_grad()
def _bits_per_byte(tokenizer, model, texts):
    nats = 0.0
    for text in texts:
        ids = torch.tensor([tokenizer.eos_token_id, *tokenizer.encode(text)])
        logits = model(ids[None]).logits[0, :-1]
        nats += torch.nn.functional.cross_entropy(logits, ids[1:], reduction="sum").item()
    return nats / math.log(2) / sum(len(text.encode()) for text in texts)


def compare(name, folder, size=10_000):
    """The number of words added, and the bits per byte with none, by resizing and by `edit`."""
    corpus = folder / "corpus.txt"
    corpus.write_text("\n".join(paragraphs()), "utf-8")
    words = [word.token for word in embcli.usage(f"hf:{name}", corpus, words=100).words_to_add]
    texts = list(_using(words, size))
    embcli.edit(f"hf:{name}", folder / "edited", add=words)
    tokenizer, model = _load(name)
    untouched = _bits_per_byte(tokenizer, model, texts)
    # Both sides get one tokenizer, so that only the rows differ.
    new_tokenizer, edited = _load(folder / "edited")
    torch.manual_seed(0)
    model.resize_token_embeddings(len(new_tokenizer))
    resized, ours = (_bits_per_byte(new_tokenizer, each, texts) for each in (model, edited))
    return len(new_tokenizer) - len(tokenizer), untouched, resized, ours


def _mean_of_pieces(old, new, table):
    """Both tokenizers are byte-level, so a token's stored form means the same in each."""
    ids, pieces = old.get_vocab(), old.backend_tokenizer.model.tokenize
    tokens = new.convert_ids_to_tokens(range(len(new)))
    sources = [[ids[t]] if t in ids else [each.id for each in pieces(t)] for t in tokens]
    sources[new.eos_token_id] = [old.eos_token_id]
    return torch.stack([table[each].mean(0) if each else table.mean(0) for each in sources])


@torch.no_grad()
def compare_swap(name, other, folder):
    """The rows kept, and the bits per byte before, with the mean of pieces and with `edit`."""
    texts = paragraphs()[::10][:40]
    result = embcli.edit(f"hf:{name}", folder / "swapped", swap_tokenizer=f"hf:{other}")
    (old, model), (new, swapped) = _load(name), _load(folder / "swapped")
    before, ours = _bits_per_byte(old, model, texts), _bits_per_byte(new, swapped, texts)
    rows = _mean_of_pieces(old, new, model.get_input_embeddings().weight)
    swapped.get_input_embeddings().weight.copy_(rows)  # The head is tied to it.
    return result.swapped.rows_kept, before, _bits_per_byte(new, swapped, texts), ours


def main():
    transformers.logging.set_verbosity_error()
    print("| Model | Words added | None added | resize_token_embeddings | embcli edit |")
    print("| --- | --- | --- | --- | --- |")
    names = sys.argv[1:] or MODELS
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            added, *bits = compare(name, Path(folder))
        print(f"| {name} | {added} | {' | '.join(f'{each:.3f}' for each in bits)} |", flush=True)
    print("\n| Model | Tokenizer | Rows kept | Before | Mean of the old pieces | embcli edit |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name, other in zip(names, [*names[1:], names[0]], strict=True):
        with tempfile.TemporaryDirectory() as folder:
            kept, *bits = compare_swap(name, other, Path(folder))
        figures = " | ".join(f"{each:.4f}" for each in bits)
        print(f"| {name} | {other} | {kept:,} | {figures} |", flush=True)


if __name__ == "__main__":
    main()

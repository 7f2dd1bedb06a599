"""Small chat models that transformers itself builds and saves, for the audit to examine."""

import json

from tests.support import run

# The tokens that Land and Bartolo's "Fishing for Magikarp" verified as under-trained.
VERIFIED_IN_GPT2 = {9364, 13150, 14827, 17629, 23090, 30208, 30212, 30897, 30898, 30899, 30905}
VERIFIED_IN_GPT2 |= {31573, 36173, 37574, 39142, 39655, 39714, 39749, 39752, 40219, 40240, 40241}
VERIFIED_IN_GPT2 |= {42066, 42089, 45544}

TABLE, HEAD = "model.embed_tokens.weight", "lm_head.weight"
ROWS, WIDTH = 200, 64
TEMPLATE = "{% for m in messages %}{{ '<s>' + m.content + '</s>' }}{% endfor %}"


def tiny_tokenizer():
    """`<unk>`, `<s>`, `</s>` and `<|im_end|>`, then `w4`, `w5` and so on."""
    import tokenizers
    import transformers

    tokens = ["<unk>", "<s>", "</s>", "<|im_end|>", *(f"w{row}" for row in range(4, ROWS))]
    model = tokenizers.models.WordLevel({token: row for row, token in enumerate(tokens)}, "<unk>")
    inner = tokenizers.Tokenizer(model)
    inner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner,
        unk_token="<unk>",
        bos_token="<s>",
        eos_token="</s>",
        extra_special_tokens=["<|im_end|>"],
        chat_template=TEMPLATE,
    )


def tiny_llama(tied=False, rows=ROWS):
    """Its rows are longer than fresh ones and share a direction, as those of a trained model do."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=rows,
        hidden_size=WIDTH,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        tie_word_embeddings=tied,
    )
    model = transformers.LlamaForCausalLM(config)
    for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
        layer.weight.data.normal_(0, 0.1).add_(0.05 * torch.randn(WIDTH))
    return model


def saved(folder, model, tokenizer=None, **options):
    model.save_pretrained(folder, **options)
    (tokenizer or tiny_tokenizer()).save_pretrained(folder)
    return folder


def change_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def change_tensors(folder, changes):
    """`changes` maps a name to a function of its tensor, or to None to drop it."""
    from safetensors.torch import load_file, save_file

    tensors = {name: each.clone() for name, each in load_file(folder / "model.safetensors").items()}
    for name, change in changes.items():
        old = tensors.pop(name, None)
        if change:
            tensors[name] = change(old).contiguous()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def report_of(*arguments):
    result = run("check", *arguments, "--format", "json")
    report = result.json()
    assert result.code == (0 if report["passed"] else 1)
    return report


def faults(*arguments):
    """The errors and warnings, by code and tensor."""
    findings = report_of(*arguments)["findings"]
    return {(each["code"], each["tensor"]): each for each in findings if each["severity"] != "note"}


def only_fault(*arguments):
    (finding,) = faults(*arguments).values()
    return finding


def trained_tokenizer(size):
    """Byte-level BPE that puts `<s>` before each text, and has a token for " light"."""
    import random

    import tokenizers
    import transformers

    choose, sounds = (
        random.Random(0).choices,
        ["ba", "ri", "ton", "el", "Ku", "sa", "mo", "ght", "ve"],
    )
    words = ["".join(choose(sounds, k=3)) for _ in range(3000)]
    inner = tokenizers.Tokenizer(tokenizers.models.BPE())
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=["<unk>", "<s>", "</s>"],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    inner.train_from_iterator([" ".join(words), " light" * 200], trainer)
    inner.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", 1)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, unk_token="<unk>", bos_token="<s>", eos_token="</s>"
    )

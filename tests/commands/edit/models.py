"""Tiny models that transformers saves, with tokenizers trained here, and ways to compare them."""

import json
import re

import torch
import transformers
from safetensors.torch import load_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from tests.support import SAMPLES

_SENTENCES = (SAMPLES / "tagged.txt").read_text().split("\n\n")
TEXT = [" ".join(re.findall(r"^[^#\s]\S*", sentence, re.MULTILINE)) for sentence in _SENTENCES]
TEXT = [*filter(None, TEXT), "quick zebras vex jumpy fowl, <a|b> 0123456789."]
CORPUS, OTHER_TEXT = TEXT[:6], TEXT[-12:]
TABLE_NAMES = ("wte.weight", "word_embeddings.weight", "shared.weight", "embed_tokens.weight")
_LAYERS = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24}


def _trained(model, splitter, trainer):
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = splitter
    tokenizer.train_from_iterator(TEXT, trainer)
    return json.loads(tokenizer.to_str())["model"]


def byte_level(class_, special):
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=421, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    model = _trained(models.BPE(), pre_tokenizers.ByteLevel(add_prefix_space=False), trainer)
    return class_(vocab=model["vocab"], merges=list(map(tuple, model["merges"])))


def word_pieces():
    special = ["[PAD]", "[unused0]", "[unused1]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    trainer = trainers.WordPieceTrainer(vocab_size=231, special_tokens=special, show_progress=False)
    model = _trained(models.WordPiece(), pre_tokenizers.BertPreTokenizer(), trainer)
    return transformers.BertTokenizer(vocab=model["vocab"])


def unigram():
    trainer = trainers.UnigramTrainer(
        vocab_size=150,
        special_tokens=["<pad>", "</s>", "<unk>"],
        unk_token="<unk>",
        show_progress=False,
    )
    pieces = _trained(models.Unigram(), pre_tokenizers.Metaspace(), trainer)["vocab"]
    sentinels = [(f"<extra_id_{number}>", 0.0) for number in (2, 1, 0)]
    return transformers.T5Tokenizer(vocab=[*map(tuple, pieces), *sentinels], extra_ids=3)


def byte_fallback():
    special = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(vocab_size=451, special_tokens=special, show_progress=False)
    model = _trained(models.BPE(), pre_tokenizers.Metaspace(), trainer)
    merges = list(map(tuple, model["merges"]))
    tokenizer = transformers.LlamaTokenizer(vocab=model["vocab"], merges=merges, add_bos_token=True)
    tokenizer.add_special_tokens({"extra_special_tokens": ["<|reserved_0|>", "<|end|>"]})
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.role + ': ' + m.content }}<|end|>{% endfor %}"
    )
    return tokenizer


def as_it_stands():
    """A tokenizer.json of no class, with a suffix on the pieces that end a word."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", end_of_word_suffix="</w>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.decoder = decoders.BPEDecoder()
    trainer = trainers.BpeTrainer(
        vocab_size=211, special_tokens=["<unk>"], end_of_word_suffix="</w>", show_progress=False
    )
    tokenizer.train_from_iterator(TEXT, trainer)
    return transformers.TokenizersBackend(tokenizer_object=tokenizer, unk_token="<unk>")


def _gpt2():
    tokenizer = byte_level(transformers.GPT2Tokenizer, [])
    ids = dict.fromkeys(("bos_token_id", "eos_token_id"), tokenizer.eos_token_id)
    config = transformers.GPT2Config(
        vocab_size=len(tokenizer), n_embd=16, n_layer=1, n_head=2, n_positions=128, **ids
    )
    return tokenizer, transformers.GPT2LMHeadModel(config)


def _bert():
    tokenizer = word_pieces()
    config = transformers.BertConfig(vocab_size=len(tokenizer), hidden_size=16, **_LAYERS)
    return tokenizer, transformers.BertForMaskedLM(config)


def _t5():
    tokenizer = unigram()
    config = transformers.T5Config(
        vocab_size=len(tokenizer) + 2,
        **{"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2},
        decoder_start_token_id=0,
    )
    return tokenizer, transformers.T5ForConditionalGeneration(config)


def _llama_config(tokenizer):
    return transformers.LlamaConfig(
        vocab_size=len(tokenizer), hidden_size=16, eos_token_id=tokenizer.eos_token_id, **_LAYERS
    )


def _llama():
    tokenizer = byte_fallback()
    model = transformers.LlamaForCausalLM(_llama_config(tokenizer)).to(torch.bfloat16)
    model.generation_config.eos_token_id = [2, len(tokenizer) - 1]
    return tokenizer, model


def _phi():
    tokenizer = as_it_stands()
    config = transformers.PhiConfig(
        vocab_size=len(tokenizer), hidden_size=16, bos_token_id=0, eos_token_id=0, **_LAYERS
    )
    return tokenizer, transformers.PhiForCausalLM(config)


def _bart():
    tokenizer = byte_level(transformers.RobertaTokenizer, ["<s>", "<pad>", "</s>", "<unk>"])
    sides = {
        f"{side}_{key}": value
        for side in ("encoder", "decoder")
        for key, value in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 24))
    }
    config = transformers.BartConfig(
        vocab_size=len(tokenizer), d_model=16, max_position_embeddings=128, **sides
    )
    return tokenizer, transformers.BartForConditionalGeneration(config)


def _llava():
    tokenizer = byte_fallback()
    tokenizer.add_special_tokens({"extra_special_tokens": ["<image>"]})
    vision = transformers.CLIPVisionConfig(hidden_size=16, image_size=8, patch_size=4, **_LAYERS)
    config = transformers.LlavaConfig(
        vision_config=vision,
        text_config=_llama_config(tokenizer),
        image_token_index=len(tokenizer) - 1,
    )
    return tokenizer, transformers.LlavaForConditionalGeneration(config)


KINDS = {
    "BPE, tied": _gpt2,
    "WordPiece, with a bias": _bert,
    "Unigram, encoder-decoder": _t5,
    "byte fallback, untied, sharded": _llama,
    "no class, untied with a bias": _phi,
    "BPE, encoder-decoder with a bias": _bart,
    "nested configuration": _llava,
    "torch file and vocab.txt": _bert,
}
GPT2, BERT, T5, LLAMA, PHI, BART, LLAVA, OLD_BERT = KINDS


def save(kind, folder):
    torch.manual_seed(0)
    tokenizer, model = KINDS[kind]()
    for name, tensor in model.state_dict().items():
        if name.endswith("bias"):  # They start at zero, which would hide a wrong row.
            tensor.normal_(std=0.1)
    model.save_pretrained(folder, max_shard_size="10KB" if kind == LLAMA else "1GB")
    if kind == OLD_BERT:
        (folder / "model.safetensors").unlink()
        torch.save(model.state_dict(), folder / "pytorch_model.bin")
        tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
        (folder / "vocab.txt").write_text("".join(f"{token}\n" for token in tokens))
    else:
        tokenizer.save_pretrained(folder)
    return folder


def load(folder):
    """The tokenizer and the model. Every stored tensor must fit, and none may be missing."""
    class_ = getattr(transformers, settings(folder)["architectures"][0])
    model, problems = class_.from_pretrained(folder, output_loading_info=True)
    assert not any(problems.values()), problems
    return transformers.AutoTokenizer.from_pretrained(folder), model.eval()


def settings(folder, name="config.json"):
    return json.loads((folder / name).read_text())


def save_pieces(folder):
    """A SentencePiece tokenizer.model of 420 pieces, trained as Llama's was."""
    from sentencepiece import SentencePieceTrainer

    with (folder / "tokenizer.model").open("wb") as file:
        SentencePieceTrainer.train(
            sentence_iterator=iter(TEXT),
            model_writer=file,
            **{"vocab_size": 420, "model_type": "bpe", "byte_fallback": True, "minloglevel": 2},
        )


def change_settings(folder, name="config.json", **values):
    (folder / name).write_text(json.dumps(settings(folder, name) | values))


def tensors_in(folder):
    files = [load_file(path) for path in folder.glob("*.safetensors")]
    files += [torch.load(path, weights_only=True) for path in folder.glob("pytorch_model*.bin")]
    return {name: tensor for file in files for name, tensor in file.items()}


def same_bits(first, second):
    def raw(tensor):
        return tensor.detach().contiguous().view(torch.uint8)

    return first.dtype == second.dtype and torch.equal(raw(first), raw(second))


@torch.no_grad()
def run_model(model, ids):
    """The logits and the last hidden states."""
    ids = torch.tensor([ids])
    if model.config.is_encoder_decoder:
        output = model(ids, decoder_input_ids=ids, output_hidden_states=True)
        return output.logits[0], output.decoder_hidden_states[-1]
    output = model(ids, output_hidden_states=True)
    return output.logits[0], output.hidden_states[-1]


def fingerprint(folder):
    """Every file under a folder, with its bytes."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}

"""One small file of every kind of source, made here or by the format's own library."""

import argparse
import bz2
import gzip
import io
import json
import lzma
import pickle
import warnings
import zipfile

import gguf
import numpy as np
import torch
from safetensors.torch import save as safetensors_bytes
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.formats import pieces
from tests.formats.frameworks import files as frameworks
from tests.formats.test_fasttext import Model
from tests.formats.test_gguf import save as save_gguf
from tests.support import run, save_table

TOKENS = ["<pad>", "the", "cat", "sat", "猫", "<unk>"]
VALUES = np.random.default_rng(0).normal(size=(len(TOKENS), 3)).round(3).astype(np.float32)
IDS = {token: row for row, token in enumerate(TOKENS)}


def _written(write, *args, **options):
    file = io.BytesIO()
    write(file, *args, **options)
    return file.getvalue()


def _torch_bytes(value, **options):
    return _written(lambda file: torch.save(value, file, **options))


def _zipped(file, name, data):
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)


def _tokenizer_json():
    tokenizer = Tokenizer(models.WordLevel(IDS, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(["<pad>", "<unk>"])
    return tokenizer.to_str()


def _converted(folder):
    saved = save_table(folder / "saved.safetensors", VALUES, TOKENS, padding_idx=0)
    for name, format_name in [
        ("word2vec.vec", "word2vec-text"),
        ("word2vec.bin", "word2vec-binary"),
        ("glove.txt", "glove-text"),
        ("array.npy", "npy"),
        ("saved.pt", "torch"),
        ("tensors.tsv", "projector"),
    ]:
        run("convert", saved, "--to", format_name, "-o", folder / name).ok()
    for name in ("shown.tsv", "shown.csv"):
        run("show-table", saved, "-o", folder / name).ok()


def _model_folder(folder):
    shard, name = "model-00001-of-00002.safetensors", "model.embed_tokens.weight"
    weight_map = {name: shard, "model.norm.weight": "model-00002-of-00002.safetensors"}
    config = {"model_type": "llama", "vocab_size": len(TOKENS), "hidden_size": 3, "pad_token_id": 0}
    folder.mkdir()
    (folder / shard).write_bytes(safetensors_bytes({name: torch.tensor(VALUES).bfloat16()}))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(_tokenizer_json(), encoding="utf-8")
    (folder / "tokenizer_config.json").write_text('{"pad_token": "<pad>", "eos_token": "<unk>"}')


def _three_bit_parts(weight):
    """Laid out as MLX does it: the bits of any three words are the codes of 32 values."""
    scales, biases = weight[:, :1].half(), weight[:, 1:2].half()
    return {"wte.weight": weight.view(torch.uint32), "wte.scales": scales, "wte.biases": biases}


def _split_checkpoints(folder):
    import torch.distributed.checkpoint as dcp

    weight = torch.tensor(VALUES)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that there is only one process
        dcp.save({"embed.weight": weight}, checkpoint_id=folder / "distributed")
    (folder / "consolidated").mkdir()
    (folder / "consolidated/params.json").write_text('{"dim": 3, "vocab_size": 6}')
    for rank, half in enumerate(weight.chunk(2)):
        part = {"tok_embeddings.weight": half.clone()}
        torch.save(part, folder / f"consolidated/consolidated.0{rank}.pth")


def make_all(folder):
    """Write every file of `SOURCES` into the folder."""
    _converted(folder)
    _model_folder(folder / "model")
    _split_checkpoints(folder)
    frameworks.spacy_vocab(VALUES, TOKENS).to_disk(folder / "spacy")
    text, weight = (folder / "word2vec.vec").read_bytes(), torch.tensor(VALUES)
    checkpoint = {
        "args": argparse.Namespace(lr=0.1),
        "model": {"embed.weight": weight},
        "itos": TOKENS,
    }
    contents = {
        "list.txt": "".join(f"{token}\n" for token in TOKENS),
        "list-utf16.txt": "\r\n".join(TOKENS).encode("utf-16"),
        "counts.txt": "".join(f"{token} {90 - row}\n" for token, row in IDS.items()),
        "vocab.csv": "id;token\n" + "".join(f'{row};"{token}"\n' for token, row in IDS.items()),
        "vocab.json": json.dumps(IDS),
        "tokens.json": json.dumps(TOKENS),
        "tokenizer.json": _tokenizer_json(),
        "pieces.model": pieces.trained(normalization_rule_name="identity"),
        "numbers.txt": _written(np.savetxt, VALUES, "%.3f"),
        "vectors.gz": gzip.compress(text, mtime=0),
        "vectors.bz2": bz2.compress(text),
        "vectors.xz": lzma.compress(text),
        "vectors.zip": _written(_zipped, "vectors.txt", text),
        "arrays.npz": _written(np.savez, vectors=np.asfortranarray(VALUES), words=np.array(TOKENS)),
        "vectors.pkl": pickle.dumps(dict(zip(TOKENS, VALUES, strict=True))),
        "plain.safetensors": safetensors_bytes({"wte.weight": weight.half(), "bias": weight[0]}),
        "mlx.safetensors": safetensors_bytes(_three_bit_parts(weight)),
        "checkpoint.ckpt": _torch_bytes(checkpoint),
        "legacy.pth": _torch_bytes(checkpoint, _use_new_zipfile_serialization=False),
        "lookup.onnx": frameworks.onnx_lookup(VALUES).SerializeToString(),
        "layers.h5": frameworks.keras_h5(VALUES),
        "text.keras": frameworks.zipped(frameworks.keras_members(VALUES, TOKENS)),
        "fasttext.bin": Model([token.encode() for token in TOKENS]).data,
        "fasttext-old.bin": Model([token.encode() for token in TOKENS], version=0).data,
    }
    for name, content in contents.items():
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    kind = gguf.GGMLQuantizationType.Q8_0
    quantised = {"token_embd.weight": gguf.quantize(np.tile(VALUES, 11)[:, :32], kind)}
    vocab = {"model": "gpt2", "tokens": TOKENS, "padding_token_id": 0}
    keys = {"tokenizer.huggingface.json": _tokenizer_json()}
    save_gguf(folder / "quantised.gguf", quantised, vocab, kind, keys)


SOURCES = """
    list.txt list-utf16.txt counts.txt vocab.csv vocab.json tokens.json tokenizer.json pieces.model
    word2vec.vec word2vec.bin glove.txt vectors.gz vectors.bz2 vectors.xz vectors.zip
    fasttext.bin fasttext-old.bin array.npy arrays.npz shown.tsv shown.csv tensors.tsv numbers.txt
    saved.safetensors plain.safetensors saved.pt checkpoint.ckpt legacy.pth quantised.gguf model
    distributed consolidated lookup.onnx layers.h5 text.keras spacy mlx.safetensors vectors.pkl
""".split()  # noqa: SIM905

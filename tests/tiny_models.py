"""The files of small made-up models, as names and bytes."""

import io
import json

import numpy as np
from safetensors.numpy import save

TABLE = "model.embed_tokens.weight"


def values(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def as_json(value):
    return json.dumps(value).encode()


def word_tokenizer(tokens, **fields):
    vocab = {token: index for index, token in enumerate(tokens)}
    model = {"type": "WordLevel", "vocab": vocab, "unk_token": tokens[0]}
    return as_json({"model": model, "pre_tokenizer": {"type": "WhitespaceSplit"}, **fields})


def model_files(table, **config):
    """Tokens are `w0`, `w1` and so on. The table is not the largest tensor."""
    rows, dim = table.shape
    return {
        "config.json": as_json({"model_type": "made-up", "vocab_size": rows, **config}),
        "tokenizer.json": word_tokenizer([f"w{index}" for index in range(rows)]),
        "model.safetensors": save({TABLE: table, "model.mlp.up.weight": values(2 * rows, dim)}),
    }


def sharded(files, shards):
    """The same model with its weights replaced by `shards`, a map of file name to tensors."""
    homes = {name: shard for shard, tensors in shards.items() for name in tensors}
    return {
        **{name: data for name, data in files.items() if name != "model.safetensors"},
        "model.safetensors.index.json": as_json({"weight_map": homes}),
        **{shard: save(tensors) for shard, tensors in shards.items()},
    }


def torch_bytes(value):
    import torch

    file = io.BytesIO()
    torch.save(value, file)
    return file.getvalue()


def write_folder(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def write_gguf(path, table, tokens):
    import gguf

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_token_list(tokens)
    writer.add_tensor("token_embd.weight", table)
    writer.add_tensor("output_norm.weight", values(table.shape[1]))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

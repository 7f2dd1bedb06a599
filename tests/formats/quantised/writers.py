"""Quantised models, written by MLX, compressed-tensors and transformers themselves."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from embcli import open_table
from tests.support import same_bits

MODULE = "model.embed_tokens"
TABLE = f"{MODULE}.weight"


def weights(rows=70, width=128, dtype=torch.bfloat16):
    """Rows of very different lengths, so that a scale from the wrong row shows."""
    generator = torch.Generator().manual_seed(0)
    lengths = torch.rand(rows, 1, generator=generator) * 4 + 0.1
    return ((torch.randn(rows, width, generator=generator) + 0.3) * lengths).to(dtype)


def write_config(folder, **config):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", **config}))
    return folder


def write_parts(folder, parts, **config):
    """A model folder with one module, whose tensors are `parts`."""
    write_config(folder, **config)
    named = {f"{MODULE}.{name}": tensor.detach().contiguous() for name, tensor in parts.items()}
    save_file(named, folder / "model.safetensors")
    return folder


def assert_decodes_to(source, expected, dtype):
    table, ids = open_table(source), [len(expected) - 1, 0, 33, 0]
    assert (table.dtype, table.shape) == (dtype, expected.shape)
    assert np.ptp(expected) > 1
    # Adding zero turns -0.0 into 0.0.
    assert same_bits(table.matrix.to_array() + 0, expected + 0)
    assert same_bits(table.lookup(ids) + 0, expected[ids] + 0)
    assert table.lookup([]).shape == (0, expected.shape[1])


def write_mlx(folder, values, **layout):
    """Returns the values that MLX reads back."""
    mx = pytest.importorskip("mlx.core")
    from mlx import nn

    layer = nn.Embedding(*values.shape)
    dtype = getattr(mx, str(values.dtype).removeprefix("torch."))
    layer.weight = mx.array(values.float().numpy()).astype(dtype)
    layer = layer.to_quantized(**layout)
    write_config(folder, quantization=layout)
    named = {f"{MODULE}.{name}": array for name, array in layer.parameters().items()}
    mx.save_safetensors(str(folder / "model.safetensors"), named)
    return np.array(layer(mx.arange(len(values))).astype(mx.float32))


def calibrate(module):
    """Set the scales from each block's extremes, as llm-compressor's default observer does."""
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    weight, settings = module.weight.detach(), module.quantization_scheme.weights
    global_scale = None
    if hasattr(module, "weight_global_scale"):
        global_scale = module.weight_global_scale.data = generate_gparam(weight.min(), weight.max())
    grid = (*module.weight_scale.shape, 1)[:2]
    block = settings.block_structure or (len(weight) // grid[0], weight.shape[1] // grid[1])
    highest, lowest = (
        torch.nn.functional.max_pool2d(sign * weight[None].float(), block, ceil_mode=True)[0] * sign
        for sign in (1, -1)
    )
    found = calculate_qparams(lowest, highest, settings, global_scale)
    for name, value in zip(("weight_scale", "weight_zero_point"), found, strict=True):
        if (parameter := getattr(module, name, None)) is not None:
            parameter.data = value.reshape(parameter.shape).to(parameter.dtype)


def compress(model, settings, targets=("Embedding",)):
    """Quantise the model in place. Returns its compressor."""
    pytest.importorskip("compressed_tensors")
    from compressed_tensors import ModelCompressor
    from compressed_tensors import quantization as q

    if isinstance(settings, str):
        scheme = q.preset_name_to_scheme(settings, list(targets))
    else:
        scheme = q.QuantizationScheme(targets=list(targets), weights=q.QuantizationArgs(**settings))
    q.apply_quantization_config(model, q.QuantizationConfig(config_groups={"all": scheme}))
    for module in filter(lambda each: hasattr(each, "weight_scale"), model.modules()):
        calibrate(module)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    return compressor


def write_compressed(folder, values, settings):
    """Returns the values that compressed-tensors reads back."""
    model = torch.nn.Sequential(torch.nn.Embedding.from_pretrained(values.clone()))
    compressor = compress(model, settings)
    compressor.update_config(write_parts(folder, model[0].state_dict()))
    compressor.decompress_model(model)
    return model[0].weight.detach().float().numpy()


def tiny_llama(**settings):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=70, num_hidden_layers=1, **sizes, **settings)
    model = LlamaForCausalLM(config).bfloat16()
    model.model.embed_tokens.weight.data = weights(70, 64)
    return model

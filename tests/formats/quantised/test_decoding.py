"""Each quantisation is decoded to the very values that its own library gives."""

import numpy as np
import pytest
import torch

import embcli
from tests.formats.quantised.writers import (
    TABLE,
    assert_decodes_to,
    compress,
    tiny_llama,
    weights,
    write_compressed,
    write_mlx,
    write_parts,
)
from tests.support import same_bits
from tests.tiny_models import word_tokenizer


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize(
    ("bits", "group_size"), [(1, 64), (2, 128), (3, 32), (4, 64), (5, 64), (6, 32), (8, 32)]
)
def test_mlx_integers(tmp_path, bits, group_size, dtype):
    expected = write_mlx(tmp_path, weights(dtype=dtype), bits=bits, group_size=group_size)
    assert_decodes_to(tmp_path, expected, f"mlx-int{bits}")


@pytest.mark.parametrize(
    ("mode", "bits", "group_size"), [("mxfp4", 4, 32), ("mxfp8", 8, 32), ("nvfp4", 4, 16)]
)
def test_mlx_floats(tmp_path, mode, bits, group_size):
    expected = write_mlx(tmp_path, weights(), mode=mode, bits=bits, group_size=group_size)
    assert_decodes_to(tmp_path, expected, f"mlx-{mode}")


def test_a_model_that_mlx_lm_converted_with_settings_for_each_module(tmp_path):
    mlx_lm = pytest.importorskip("mlx_lm")
    import mlx.core as mx

    original, converted = tmp_path / "original", tmp_path / "converted"
    model = tiny_llama()
    model.save_pretrained(original)
    tokenizer = word_tokenizer([f"t{n}" for n in range(70)], added_tokens=[])
    (original / "tokenizer.json").write_bytes(tokenizer)
    # These have the same shapes as the other modules' 4 bits in groups of 64.
    own = {"bits": 8, "group_size": 32}
    mlx_lm.convert(
        str(original),
        str(converted),
        quantize=True,
        quant_predicate=lambda path, module: own if "embed" in path else True,
    )
    loaded, _ = mlx_lm.load(str(converted))
    rows = np.array(loaded.model.embed_tokens(mx.arange(70)).astype(mx.float32))
    assert_decodes_to(converted, rows, "mlx-int8")
    head = loaded.lm_head
    head = mx.dequantize(head.weight, head.scales, head.biases, head.group_size, head.bits)
    table = embcli.open_table(converted, tensor="head")
    assert same_bits(table.lookup(["t5"])[0], np.array(head.astype(mx.float32))[5])
    assert embcli.info(converted).parameters == model.num_parameters()


def integers(bits, strategy="group", **others):
    size = {"group_size": 32} if strategy == "group" else {}
    return {"num_bits": bits, "strategy": strategy, **size, **others}


@pytest.mark.parametrize(
    ("settings", "dtype"),
    [
        *((integers(bits), f"scaled-int{bits}") for bits in (2, 3, 4, 5, 6, 7, 8)),
        *((integers(bits, symmetric=False), f"scaled-int{bits}") for bits in (3, 4, 8)),
        (integers(4, "channel", symmetric=False), "scaled-int4"),
        (integers(4, "tensor", symmetric=False), "scaled-int4"),
        (integers(8, "tensor"), "scaled-int8"),
        ("W8A8", "scaled-int8"),
        ("FP8", "scaled-float8_e4m3fn"),
        ("FP8_DYNAMIC", "scaled-float8_e4m3fn"),
        (integers(8, type="float"), "scaled-float8_e4m3fn"),
        # Neither 70 rows nor 128 columns are a whole number of these blocks.
        (integers(8, "block", type="float", block_structure=[48, 96]), "scaled-float8_e4m3fn"),
        ("MXFP8A16", "scaled-float8_e4m3fn"),
        ("NVFP4A16", "nvfp4"),
        ("MXFP4A16", "mxfp4"),
        ("MXFP6A16", "mxfp6"),
    ],
    ids=str,
)
def test_compressed_tensors(tmp_path, settings, dtype):
    assert_decodes_to(tmp_path, write_compressed(tmp_path, weights(), settings), dtype)


@pytest.mark.parametrize("width", [5, 45])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_packed_rows_that_end_inside_a_word(tmp_path, width, dtype):
    expected = write_compressed(tmp_path, weights(70, width, dtype), integers(3, "channel"))
    assert_decodes_to(tmp_path, expected, "scaled-int3")


@pytest.mark.filterwarnings("ignore:You passed `quantization_config`")
def test_a_sharded_model_as_transformers_loads_it(tmp_path):
    from transformers import AutoModelForCausalLM, CompressedTensorsConfig

    model = tiny_llama()
    parameters = model.num_parameters()
    compressor = compress(model, integers(4, symmetric=False), ("Embedding", "Linear"))
    live = embcli.open_table(model).matrix.to_array()
    # Shards so small that a weight's codes and its scales are in different ones.
    model.save_pretrained(tmp_path, max_shard_size=2250)
    compressor.update_config(tmp_path)
    decoding = CompressedTensorsConfig(dequantize=True)
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path, quantization_config=decoding)
    with torch.no_grad():
        rows = loaded(torch.arange(70)[None], output_hidden_states=True).hidden_states[0][0]
    assert_decodes_to(tmp_path, rows.float().numpy(), "scaled-int4")
    assert same_bits(live + 0, rows.float().numpy() + 0)
    head = embcli.open_table(tmp_path, tensor="head").matrix.to_array()
    assert same_bits(head + 0, loaded.lm_head.weight.detach().float().numpy() + 0)
    assert embcli.info(tmp_path).parameters == parameters


@pytest.mark.parametrize("scale_format", ["float", "ue8m0"])
def test_fp8_blocks_as_transformers_writes_and_reads_them(tmp_path, scale_format):
    from types import SimpleNamespace

    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

    config = FineGrainedFP8Config(weight_block_size=(24, 32), scale_fmt=scale_format)
    quantiser = SimpleNamespace(quantization_config=config)
    written = Fp8Quantize(quantiser).convert({TABLE: weights(72)})
    parts = {name.rpartition(".")[2]: tensor for name, tensor in written.items()}
    write_parts(tmp_path, parts, quantization_config=config.to_dict())
    expected = Fp8Dequantize(quantiser).convert(parts)["weight"].float().numpy()
    assert_decodes_to(tmp_path, expected, "scaled-float8_e4m3fn")


@pytest.mark.parametrize("scale_dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_fp8_embedding_of_transformers(tmp_path, scale_dtype):
    from transformers.integrations.finegrained_fp8 import FP8Embedding

    layer = FP8Embedding(70, 128)
    layer.weight.data = (10 * weights()).to(torch.float8_e4m3fn)
    layer.weight_scale.data = torch.tensor([0.137], dtype=scale_dtype)
    expected = layer(torch.arange(70)).float().numpy()
    write_parts(tmp_path, layer.state_dict())
    torch.save(layer.state_dict(), tmp_path / "layer.pt")
    for source in (tmp_path, tmp_path / "layer.pt", layer):
        assert_decodes_to(source, expected, "scaled-float8_e4m3fn")


def test_a_flat_scale_for_each_row(tmp_path):
    parts = {"weight": weights().to(torch.float8_e5m2), "weight_scale": torch.arange(70.0) + 0.5}
    expected = (parts["weight"].float() * parts["weight_scale"][:, None]).numpy()
    assert_decodes_to(write_parts(tmp_path, parts), expected, "scaled-float8_e5m2")

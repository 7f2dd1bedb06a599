"""Quantised weights under whole commands: what is shown, what is read, and what is refused."""

import json
import random

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import embcli
from embcli.core import limits
from embcli.storage.blob import Blob, FileBlob
from tests.formats.quantised.writers import (
    MODULE,
    TABLE,
    weights,
    write_compressed,
    write_config,
    write_mlx,
    write_parts,
)
from tests.support import imported_by, run, same_bits

FP8 = torch.float8_e4m3fn
ASYMMETRIC = {"num_bits": 3, "strategy": "group", "group_size": 32, "symmetric": False}
WRITERS = {
    "mlx": lambda folder, values: write_mlx(folder, values, bits=4, group_size=64),
    "fp8": lambda folder, values: write_compressed(folder, values, "FP8_DYNAMIC"),
    "packed": lambda folder, values: write_compressed(folder, values, ASYMMETRIC),
    "nvfp4": lambda folder, values: write_compressed(folder, values, "NVFP4A16"),
}
ORIGINAL = weights(4000)


@pytest.fixture(scope="module", params=WRITERS)
def quantised(request, tmp_path_factory):
    """A model's folder, and the values that its own library reads from it."""
    folder = tmp_path_factory.mktemp(request.param)
    return folder, WRITERS[request.param](folder, ORIGINAL)


def test_diff_shows_what_quantising_cost(quantised, tmp_path):
    folder, decoded = quantised
    original = write_parts(tmp_path, {"weight": ORIGINAL})
    result, errors = embcli.diff(original, folder), decoded - ORIGINAL.float().numpy()
    distances = np.linalg.norm(errors, axis=1)
    assert (result.changed, result.same_space) == (len(ORIGINAL), True)
    assert result.max_difference == pytest.approx(np.abs(errors).max())
    assert result.top[0].id == distances.argmax()
    assert result.top[0].distance == pytest.approx(distances.max())


def test_convert_writes_the_decoded_values(quantised, tmp_path):
    folder, decoded = quantised
    run("convert", folder, "-o", tmp_path / "table.npy").ok()
    assert same_bits(np.load(tmp_path / "table.npy") + 0, decoded + 0)
    run("diff", folder, tmp_path / "table.npy").ok()


def test_info_counts_values_and_all_the_stored_bytes(quantised):
    folder, decoded = quantised
    info, stored = embcli.info(folder), load_file(folder / "model.safetensors")
    assert ([each.name for each in info.tensors], info.parameters) == ([TABLE], decoded.size)
    stored.pop(f"{MODULE}.weight_shape", None)
    total = sum(tensor.nbytes for tensor in stored.values())
    assert embcli.open_source(folder).tensors[TABLE].stored_bytes == total


def test_a_lookup_reads_only_its_rows(quantised, monkeypatch):
    folder, decoded = quantised
    table, sizes, fill = embcli.open_table(folder), [], FileBlob.fill

    def counting(self, buffer, offset):
        sizes.append(len(buffer))
        fill(self, buffer, offset)

    monkeypatch.setattr(FileBlob, "fill", counting)
    monkeypatch.setattr(FileBlob, "gather", Blob.gather)  # So that it too goes through fill.
    assert same_bits(table.lookup([3999, 7]) + 0, decoded[[3999, 7]] + 0)
    assert 0 < sum(sizes) <= 2 * (128 + 2)  # A row of FP8 is the largest: 128 codes and a scale.


def test_a_lookup_imports_no_framework(tmp_path):
    WRITERS["packed"](tmp_path, weights())
    modules = imported_by("lookup", tmp_path, "0")
    assert "numpy" in modules
    assert not modules & {"torch", "transformers", "mlx", "compressed_tensors"}


def test_a_scale_can_be_named_and_an_edit_is_refused(tmp_path):
    WRITERS["mlx"](folder := tmp_path / "model", weights())
    assert embcli.open_table(folder, tensor=f"{MODULE}.scales").shape == (70, 2)
    run("edit", folder, "-o", tmp_path / "out", "--add", "new").fails("cannot edit quantised")


def test_check_finds_a_nan_in_a_scale(tmp_path):
    scales = torch.ones(70, 1).index_fill(0, torch.tensor(9), torch.nan)
    write_parts(tmp_path, {"weight": weights().to(FP8), "weight_scale": scales})
    result = run("check", tmp_path)
    assert result.code == 1
    assert "NaN" in result.out


def test_mlx_without_its_settings_is_not_guessed(tmp_path):
    WRITERS["mlx"](tmp_path, weights())
    write_config(tmp_path, quantization={"bits": 3, "group_size": 64})
    run("lookup", tmp_path, "0").fails("does not fit the MLX settings")
    (tmp_path / "config.json").unlink()
    run("lookup", tmp_path, "0").fails("bits and group size in config.json")


def codes(dtype, *shape):
    return torch.ones(*shape).to(dtype)


def method(name, **settings):
    return {"quantization_config": {"quant_method": name, **settings}}


BYTES, SCALES = codes(torch.uint8, 64, 16), torch.ones(64, 1)
PACKED = {
    "weight_packed": codes(torch.int32, 64, 4),
    "weight_scale": SCALES,
    "weight_shape": torch.tensor([64, 32]),
}
THREE_BITS = method("compressed-tensors", config_groups={"all": {"weights": {"num_bits": 3}}})
# What the error must say, the module's tensors, and the configuration.
REFUSED = [
    ("with bitsandbytes", {"weight": BYTES, "weight.absmax": torch.ones(32)}, {}),
    ("with bitsandbytes", {"weight": weights(), "weight.absmax": torch.ones(32)}, {}),
    ("with GPTQ or AWQ", {"qweight": codes(torch.int32, 64, 4), "scales": SCALES}, {}),
    ("with quanto", {"weight._data": BYTES, "weight._scale": SCALES}, {}),
    ("with torchao", {"_weight_qdata": codes(FP8, 64, 16), "_weight_scale": SCALES}, {}),
    ("with hqq", {"weight": BYTES}, method("hqq")),
    ("with fp8", {"weight": codes(FP8, 64, 16)}, method("fp8")),
    ("scale_weight", {"weight": codes(FP8, 64, 16), "scale_weight": torch.ones(1)}, {}),
    ("with eetq", {"weight": codes(torch.int8, 64, 16), "weight_scale": SCALES}, method("eetq")),
    ("weight_scale_2", {"weight": BYTES, "weight_scale": SCALES, "weight_scale_2": SCALES + 1}, {}),
    ("weight_g_idx", {**PACKED, "weight_g_idx": codes(torch.int32, 32)}, {}),
    ("weight_codebook", {**PACKED, "weight_codebook": torch.ones(4, 8)}, {}),
    ("no weight_scale", {"weight_packed": PACKED["weight_packed"]}, {}),
    # Older versions put ten 3-bit codes in a word, which here looks like 4 bits.
    ("how many bits", PACKED, THREE_BITS),
    ("no block size", {"weight": codes(FP8, 192, 16), "weight_scale_inv": torch.ones(2, 1)}, {}),
    ("no block size", {"weight": codes(FP8, 64, 16), "weight_scale": torch.ones(16)}, {}),
]


@pytest.mark.parametrize(("reason", "parts", "config"), REFUSED, ids=[each[0] for each in REFUSED])
def test_what_is_not_decoded_is_refused_by_name(tmp_path, reason, parts, config):
    write_parts(tmp_path, parts, vocab_size=64, **config)
    for command in (["lookup", tmp_path, "0"], ["check", tmp_path], ["diff", tmp_path, tmp_path]):
        run(*command).fails("is quantised", reason)


def test_a_weight_saved_before_it_was_quantised_is_shown_only_by_name(tmp_path):
    parts = {"weight": weights(), "weight_scale": torch.ones(70, 1)}
    write_parts(tmp_path, parts, **method("compressed-tensors"))
    run("lookup", tmp_path, "0").fails("saved before it was quantised", "--tensor")
    [name] = embcli.open_source(tmp_path).tensors
    with pytest.warns(embcli.EmbcliWarning, match="saved before it was quantised"):
        assert same_bits(embcli.open_table(tmp_path, tensor=name).lookup(3), weights()[3].float())


def test_a_missing_shard_matters_only_if_it_holds_part_of_the_table(tmp_path):
    homes = {TABLE: "a", f"{MODULE}.weight_scale": "b", "up.weight": "c", "up.weight_scale": "c"}
    index = {"weight_map": {name: f"{home}.safetensors" for name, home in homes.items()}}
    (write_config(tmp_path) / "model.safetensors.index.json").write_text(json.dumps(index))
    save_file({TABLE: codes(FP8, 64, 2)}, tmp_path / "a.safetensors")
    run("lookup", tmp_path, "0").fails("b.safetensors is missing")
    save_file({f"{MODULE}.weight_scale": 3 * SCALES}, tmp_path / "b.safetensors")
    assert embcli.open_table(tmp_path).lookup(0).tolist() == [3, 3]


def test_the_limit_on_width_counts_values_and_not_words(tmp_path):
    words = limits.WIDTH.most // 16 + 1
    shape = torch.tensor([1, 16 * words])
    parts = {"weight_packed": codes(torch.int32, 1, words), "weight_scale": torch.ones(1)}
    write_parts(tmp_path, {**parts, "weight_shape": shape})
    run("lookup", tmp_path, "0").fails(f"{limits.WIDTH.most:,}")


_ROUNDS = 40
_TYPES = [torch.float32, torch.bfloat16, FP8, torch.uint8, torch.int8, torch.int32, torch.uint32]
_PARTS = ["weight", "scales", "biases", "weight_scale", "weight_zero_point", "weight_global_scale"]
_ODD_VALUES = [None, -1, 0, 1, 3, 32, 2**70, 1.5, True, "4", [], [0, 0], [1, 32], [[1]], {}]


def scrambled(value, generator):
    if isinstance(value, dict) and generator.random() < 0.95:
        return {key: scrambled(each, generator) for key, each in value.items()}
    return generator.choice(_ODD_VALUES) if generator.random() < 0.1 else value


@pytest.mark.parametrize("writer", WRITERS)
def test_parts_that_do_not_fit_give_a_result_or_a_message(tmp_path, writer):
    """Damaged bytes seldom get past the header's checks, so this changes whole tensors."""
    WRITERS[writer](tmp_path, weights(8, 64))
    stored = load_file(tmp_path / "model.safetensors")
    original = {name.rpartition(".")[2]: tensor.clone() for name, tensor in stored.items()}
    config = json.loads((tmp_path / "config.json").read_text())
    generator, exit_codes = random.Random(0), set()
    for _ in range(_ROUNDS):
        parts, name = dict(original), generator.choice([*original, *original, *_PARTS])
        old = parts.pop(name, torch.ones(1))
        sizes = generator.choices([0, 1, 1, 2, 3, 8, 8, 64], k=generator.randrange(4))
        shape = generator.choice([sizes, old.shape, (1, *old.shape)])
        if generator.random() < 0.9:
            fill = generator.choice([0, 1, 8, 64, -1])
            parts[name] = torch.full(shape, fill).to(generator.choice([old.dtype, *_TYPES]))
        settings = {key: scrambled(config[key], generator) for key in config if "quant" in key}
        write_parts(tmp_path, parts, **settings)
        result = run(generator.choice(["show-table", "check", "info"]), tmp_path)
        exit_codes.add(result.code)
        if result.code not in (0, 1):
            result.fails()
    assert exit_codes >= {0, 2}

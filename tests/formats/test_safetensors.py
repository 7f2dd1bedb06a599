import json

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import embcli
from embcli.core import limits
from tests.support import imported_by, run, same_bits, save_table


def by_hand(header, data=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(dtype="F32", shape=(1, 2), offsets=(0, 8)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


@pytest.mark.parametrize(
    "dtype", ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
)
def test_values_come_back_as_stored(tmp_path, dtype):
    weight = torch.randn(3, 2, dtype=torch.float64).to(getattr(torch, dtype))
    save_file({"weight": weight}, tmp_path / "t.safetensors")
    table = embcli.open_table(tmp_path / "t.safetensors")
    assert table.dtype == dtype
    assert same_bits(table.lookup([2, 0, 2]), weight.double()[[2, 0, 2]])


def test_a_length_that_starts_like_a_pickle_or_gzip(write):
    for length in (0x0280, 0x8B1F):
        header = json.dumps({"weight": entry()}).encode().ljust(length)
        path = write("t.bin", length.to_bytes(8, "little") + header + np.float32([1, 2]).tobytes())
        assert embcli.open_table(path).lookup(0).tolist() == [1, 2]


def test_an_unfamiliar_type_matters_only_in_the_table(write):
    header = {"embedding.weight": entry(), "other.weight": entry("F4", (2, 2), (8, 10))}
    path = write("t.safetensors", by_hand(header, np.float32([1, 2]).tobytes() + b"ab"))
    assert embcli.open_table(path).lookup(0).tolist() == [1, 2]
    run("lookup", path, 0, "--tensor", "other.weight").fails("f4")


def test_a_cut_or_longer_file_gives_both_sizes(tmp_path, write):
    whole = save_table(tmp_path / "t.safetensors", [[1, 2]]).read_bytes()
    for content in (whole[:-2], whole + b"x"):
        path = write("cut.safetensors", content)
        run("lookup", path, 0).fails("cut.safetensors", str(len(whole)), str(len(content)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (by_hand({"weight": entry(shape=(10**12, 2))}, bytes(8)), "in 8 bytes"),
        (
            by_hand({"weight": entry(shape=(10**12, 2), offsets=(0, 8 * 10**12))}, bytes(8)),
            "cut short",
        ),
        (by_hand({"weight": entry(shape=(-1, -2))}, bytes(8)), "impossible"),
        (by_hand({"a": entry(), "b": entry()}, bytes(8)), "overlap"),
        (by_hand({"weight": entry(shape=(0, 2), offsets=(0, 0))}), "empty"),
        (by_hand({"weight": 3}), "incomplete"),
        ((10**9).to_bytes(8, "little") + b'{"a":', "limit on header size"),
        ((9001).to_bytes(8, "little") + b'{"a":' + b"[" * 8996, "limit on JSON nesting"),
    ],
)
def test_a_header_is_checked_before_anything_is_allocated(write, content, message):
    run("lookup", write("t.safetensors", content), 0).fails(message)


def test_a_newer_format_version_is_refused(tmp_path):
    path = tmp_path / "t.safetensors"
    save_file({"weight": torch.ones(1, 1)}, path, {"embcli.format_version": "2"})
    run("lookup", path, 0).fails("format version '2'", "Upgrade")


def test_a_saved_table_survives_a_pass_through_the_library(tmp_path):
    path = save_table(tmp_path / "a.safetensors", [[1], [2], [3]], ["a", None, "猫"], padding_idx=2)
    with safe_open(path, "pt") as file:
        save_file(load_file(path), tmp_path / "b.safetensors", file.metadata())
    table = embcli.open_table(tmp_path / "b.safetensors")
    assert (list(table.vocab.tokens), table.padding_idx) == (["a", None, "猫"], 2)


def test_a_lookup_imports_nothing_heavy(tmp_path):
    path = save_table(tmp_path / "t.safetensors", [[1]], ["a"])
    heavy = {
        "torch",
        "transformers",
        "tokenizers",
        "pyarrow",
        "tabulate",
        "rich",
        "tqdm",
        "pydantic",
    }
    modules = imported_by("lookup", path, "a")
    assert "numpy" in modules
    assert not modules & heavy


def test_too_many_tensors_are_refused_before_the_header_is_parsed(write):
    # The header is not valid JSON, so only a check that comes before parsing names the limit.
    header = b'"data_offsets"' * (limits.TENSORS.most + 1)
    path = write("many.safetensors", (len(header) + 1).to_bytes(8, "little") + b"{" + header)
    run("info", path, "--source-format", "safetensors").fails("limit on the number of tensors")

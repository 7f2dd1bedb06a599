import numpy as np
import pytest
import torch

from embcli.core import dtypes
from tests.support import same_bits


@pytest.mark.parametrize(
    "name", [name for name in dtypes.STORAGE if "float8" in name] + ["bfloat16", "float16"]
)
def test_every_bit_pattern_decodes_as_in_torch(name):
    if name == "float8_e8m0fnu" and torch.__version__ < "2.7":
        pytest.skip(f"this torch has no {name}")
    size = dtypes.STORAGE[name].itemsize
    codes = np.arange(256**size).astype(f"u{size}")
    expected = torch.from_numpy(codes).view(getattr(torch, name)).float().numpy()
    assert same_bits(dtypes.decode(codes.view(dtypes.STORAGE[name]), name), expected)


@pytest.mark.parametrize("name", ["bfloat16", "float16"])
def test_rounding_is_torchs(name):
    noise = np.frombuffer(np.random.default_rng(0).bytes(400_000), np.uint32)
    halfway = noise & 0xFFFF0000 | 0x8000
    values = np.concatenate([noise, halfway]).view(np.float32)
    expected = torch.from_numpy(values).to(getattr(torch, name)).float().numpy()
    assert same_bits(dtypes.decode(dtypes.encode(values, name), name), expected)

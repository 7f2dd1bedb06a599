import io
import json
import random
import struct
import sys
import zlib

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from torch import nn

from embcli.core.errors import EmbcliError
from embcli.formats.images.image import read_image
from embcli.storage.blob import MemoryBlob
from tests import make_samples
from tests.support import SAMPLES, TINY, run

Image = pytest.importorskip("PIL.Image")
transformers = pytest.importorskip("transformers")

SHAPES = SAMPLES / "shapes.png"
NOISE = np.random.default_rng(0).integers(0, 256, (37, 53, 3), np.uint8)


def patches(*args):
    return run("patches", *args, "--format", "json").ok().json()


def encoded(image, kind="PNG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def pixels_of(data):
    return np.asarray(read_image(MemoryBlob(data, "image")))


@pytest.fixture
def noise(write):
    return write("noise.png", encoded(Image.fromarray(NOISE)))


def test_the_sample_is_what_its_script_makes():
    assert np.array_equal(pixels_of(SHAPES.read_bytes()), make_samples.shapes_image())


def test_seeded_weights_equal_a_plain_script_on_an_odd_size(noise):
    torch.manual_seed(5)
    layer = nn.Conv2d(3, 6, 8, stride=8)
    first, positions = 0.02 * torch.randn(1, 6), 0.02 * torch.randn(25, 6)
    projected = layer(torch.tensor(NOISE).permute(2, 0, 1) / 255).flatten(1).T
    data = patches(noise, "--seed", 5, "--dim", 6, "--patch-size", 8)
    assert (data["patches"], data["dim"], data["equal"]) == (24, 6, True)
    expected = torch.cat([first, projected]) + positions
    np.testing.assert_allclose(data["embeddings"], expected.detach(), atol=1e-5)
    assert "5 columns and 5 rows that fill no patch" in run("patches", noise).ok().out


@pytest.mark.parametrize(
    ("dtype", "most"), [("float64", 1e-11), ("float32", 2e-3), ("float16", 0.03), ("bfloat16", 0.2)]
)
def test_the_tolerance_admits_rounding_and_not_a_wrong_order(noise, dtype, most):
    data = patches(noise, "--dtype", dtype)
    assert data["max_abs_diff"] <= data["tolerance"] < most < data["wrong_order_diff"]


def test_a_difference_exits_with_1(monkeypatch):
    from embcli.commands.patches import embedding as module

    cut = module.cut
    monkeypatch.setattr(module, "cut", lambda *args: cut(*args).mT)
    result = run("patches", SHAPES, "--format", "json")
    assert (result.code, result.json()["equal"]) == (1, False)


@pytest.mark.parametrize(
    ("name", "processor", "count", "interpolated"),
    [
        ("google/vit-base-patch16-224", "ViTImageProcessorPil", 196, False),
        ("facebook/dinov2-small", "BitImageProcessorPil", 256, True),
    ],
)
def test_a_real_model_s_own_embedding_output(
    hub_model, noise, name, processor, count, interpolated
):
    folder = hub_model(name)
    prepare = getattr(transformers, processor).from_pretrained(folder)
    pixels = prepare(Image.open(noise), return_tensors="pt").pixel_values
    expected = transformers.AutoModel.from_pretrained(folder).embeddings(pixels)[0].detach()
    data = patches(noise, "--model", f"hf:{name}")
    assert (data["patches"], data["equal"]) == (count, True)
    assert data["positions_interpolated"] == interpolated
    np.testing.assert_allclose(data["embeddings"], expected, atol=5e-5)


@pytest.mark.parametrize(
    ("kind", "processor", "size"),
    [
        ("vit", "ViT", {"size": 32}),
        ("deit", "DeiT", {"size": 40, "crop_size": 32}),
        ("dinov2_with_registers", "Bit", {"size": 20, "crop_size": 24}),
        ("clip", "CLIP", {"size": 32, "crop_size": 32}),
        ("siglip", "Siglip", {"size": {"height": 32, "width": 32}}),
    ],
)
def test_each_followed_family(tmp_path, noise, kind, processor, size):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision = {**sizes, "image_size": 32, "patch_size": 8}
    if kind in ("clip", "siglip"):
        vision = {"vision_config": vision, "text_config": sizes}
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **vision))
    for weight in model.parameters():
        nn.init.normal_(weight, std=0.1)
    model.save_pretrained(tmp_path)
    # As in older files, everything but the size is left to the preprocessor's defaults.
    settings = {"image_processor_type": f"{processor}ImageProcessor", **size}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    prepare = getattr(transformers, f"{processor}ImageProcessorPil").from_pretrained(tmp_path)
    pixels = prepare(Image.open(noise), return_tensors="pt").pixel_values
    expected = getattr(model, "vision_model", model).embeddings(pixels)[0].detach()
    result = run("patches", noise, "--model", tmp_path, "--format", "json")
    np.testing.assert_allclose(result.json()["embeddings"], expected, atol=2e-5)
    assert result.err == ""


def test_detr_projects_synthetic_features(hub_model, noise):
    folder = hub_model("facebook/detr-resnet-50")
    prepare = transformers.DetrImageProcessorPil.from_pretrained(folder)
    expected = prepare(Image.open(noise), return_tensors="pt").pixel_values.shape[2:]
    data = patches(noise, "--model", folder, "--seed", 1)
    assert data["prepared_size"] == list(expected)
    assert (data["patches"], data["dim"], data["channels"]) == (25 * 36, 256, 2048)
    assert (data["equal"], data["synthetic_features"]) == (True, True)
    assert "synthetic" in run("patches", noise, "--model", folder, "--size", 64).ok().out


@pytest.fixture
def bare_model(tmp_path):
    """A grey 2 x 2 projection that sums its patch, beside a tensor that cannot be read."""
    folder = tmp_path / "model"
    folder.mkdir()
    tensors = {
        "patch_embed.proj.weight": np.ones((1, 1, 2, 2), np.float32),
        "blocks.0.weight": np.ones((2, 2), np.complex64),
    }
    save_file(tensors, folder / "model.safetensors")
    return folder


def test_only_the_needed_tensors_are_read(bare_model, write):
    settings = {"do_resize": False, "do_rescale": False, "do_normalize": False}
    (bare_model / "preprocessor_config.json").write_text(json.dumps(settings))
    image = write("grey.png", encoded(Image.fromarray(np.arange(8, dtype=np.uint8).reshape(2, 4))))
    result = run("patches", image, "--model", bare_model, "--format", "json")
    assert result.json()["embeddings"] == [[10], [18]]
    (bare_model / "preprocessor_config.json").write_text(json.dumps(settings | {"do_flip": True}))
    run("patches", image, "--model", bare_model).fails("'do_flip'", "cannot follow")


@pytest.mark.parametrize(
    "settings",
    [[], {"size": "big"}, {"size": 0}, {"size": 10**6}, {"image_std": [0, 0, 0]}, {"resample": 9}],
)
def test_a_preprocessor_that_cannot_be_followed(bare_model, settings):
    (bare_model / "preprocessor_config.json").write_text(json.dumps(settings))
    fragment = "past the limit" if settings == {"size": 10**6} else "preprocessor_config.json"
    run("patches", SHAPES, "--model", bare_model).fails(fragment)


def test_every_mode_becomes_rgb():
    grey = NOISE[..., 0]
    deep = Image.fromarray(grey.astype(np.uint16) * 257)
    for data in (
        encoded(Image.fromarray(grey)),
        encoded(Image.fromarray(grey).convert("P")),
        encoded(Image.fromarray(grey / np.float32(255)), "TIFF"),
        *(encoded(deep, kind) for kind in ("PNG", "TIFF", "PPM")),
    ):
        assert np.array_equal(pixels_of(data), np.dstack([grey] * 3))
    clear = Image.fromarray(np.array([[[1, 2, 3, 255], [1, 2, 3, 0]]], np.uint8))
    assert pixels_of(encoded(clear)).tolist() == [[[1, 2, 3], [255, 255, 255]]]


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_exif_rotation(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert np.array_equal(
        pixels_of(encoded(Image.fromarray(NOISE), kind, exif=exif)), np.rot90(NOISE, -1)
    )


@pytest.mark.parametrize("side", [11_000, 1_000_000])
def test_a_huge_image_is_refused_from_its_header(side):
    data = SHAPES.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    huge = data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
    run("patches", "-", stdin=huge).fails("limit on image size")


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP", "PPM"])
def test_a_cut_image_is_an_error_and_damage_is_no_crash(kind):
    data, rng = encoded(Image.fromarray(NOISE), kind), random.Random(0)
    for length in range(0, len(data) * 9 // 10, 41):
        with pytest.raises(EmbcliError):
            pixels_of(data[:length])
    for _ in range(30):
        place = rng.randrange(100)
        try:
            pixels = pixels_of(data[:place] + bytes([rng.randrange(256)]) + data[place + 1 :])
        except EmbcliError:
            continue
        assert pixels.shape[2] == 3


def test_mistakes(bare_model, write):
    run("patches", TINY).fails("not an image")
    run("patches", write("a.eps", encoded(Image.fromarray(NOISE), "EPS"))).fails("not an image")
    run("patches", SHAPES, "--patch-size", 49).fails("smaller than one patch")
    run("patches", SHAPES, "--dim", 10**9).fails("past the limit")
    run("patches", SHAPES, "--size", 10**5).fails("past the limit")
    run("patches", SHAPES, "--model", TINY).fails("no patch projection")
    run("patches", SHAPES, "--device", "abacus").fails("not available")
    for option in ("--dim", "--seed", "--patch-size"):
        run("patches", SHAPES, "--model", bare_model, option, 4).fails("no effect")


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    run("patches", SHAPES).fails("pip install", "pillow")

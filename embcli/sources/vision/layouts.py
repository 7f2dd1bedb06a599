"""How vision models name the parts of their input, and prepare an image. All of it is data."""

from typing import Any

# The last part of a tensor's name. Leading tokens go before the patches, in this order.
LEADING_TOKENS = (r"cls_token|class_token|class_embedding", r"distillation_token|dist_token")
REGISTER_TOKENS = r"register_tokens"

# By `model_type`: those whose embedding output is exactly what `patches` computes.
FOLLOWED_TYPES = (
    "vit",
    "deit",
    "dinov2",
    "dinov2_with_registers",
    "clip",
    "clip_vision_model",
    "siglip",
    "siglip_vision_model",
)
ANTIALIASED_POSITIONS = ("dinov2_with_registers",)

# A convolutional backbone gives one feature vector for each square of this many pixels.
BACKBONE_STRIDE, DILATED_BACKBONE_STRIDE = 32, 16

# What a preprocessor does where its file is silent.
USUAL_PREPARATION: dict[str, Any] = {
    "do_resize": True,
    "size": 224,
    "default_to_square": True,
    "resample": 2,
    "do_center_crop": False,
    "crop_size": 224,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": 0.5,
    "image_std": 0.5,
}
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_CROPPING = {
    "default_to_square": False,
    "resample": 3,
    "do_center_crop": True,
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
# How others differ, by a pattern for the start of the preprocessor's type or else the model's.
PREPARATIONS: dict[str, dict[str, Any]] = {
    "clip|bit|dinov2": _CROPPING,
    "deit": {"size": 256, "resample": 3, "do_center_crop": True},
    "beit|siglip": {"resample": 3},
    r"\w*detr|table.transformer": {
        **_IMAGENET,
        "size": {"shortest_edge": 800, "longest_edge": 1333},
        "default_to_square": False,
        "do_pad": True,  # to the largest image of a batch
    },
}

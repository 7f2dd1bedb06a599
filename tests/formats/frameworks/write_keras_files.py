"""Write the files in keras_files/ with Keras itself, and record what Keras says that they hold.

Keras 2 and the text layers need TensorFlow, which is too large for the tests to install. So the
files are kept. To write them again, in an environment with tensorflow-cpu and tf_keras:

    python tests/formats/frameworks/write_keras_files.py
"""

import json
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf_keras

FOLDER = Path(__file__).parent / "keras_files"
TEXTS = ["the cat sat", "the 猫 sat on the mat", "the cat"]
expected = {}


def record(name, model, tables, lookups=None):
    """`tables` holds Embedding layers, and `lookups` the layer that numbers each one's tokens."""
    whole = "weights" not in name
    (model.save if whole else model.save_weights)(str(FOLDER / name))
    facts = expected[name] = {}
    for key, layer in tables.items():
        rows = tf.cast(layer(tf.range(layer.input_dim)), tf.float32).numpy().tolist()
        facts[key] = {"rows": rows, "mask_zero": layer.mask_zero}
        if lookups:
            facts[key]["tokens"] = list(map(str, lookups[key].get_vocabulary()))


def classifier(k, words=None, **options):
    """Trained for a step, so that the optimiser's copies of the table's shape are saved too."""
    size = words.vocabulary_size() if words else 6
    table = k.layers.Embedding(size, 3, name="words", **options)
    first = [k.Input((1,), dtype="string"), words] if words else [k.Input((2,), dtype="int32")]
    model = k.Sequential([*first, table, k.layers.GlobalAveragePooling1D(), k.layers.Dense(1)])
    model.compile("adam", "mean_squared_error")
    model.train_on_batch(tf.constant([["the cat"]] if words else [[1, 2]]), np.ones((1, 1)))
    return model, {"words": table}


def recommender(k):
    """Two tables of one size, each with a vocabulary of its own."""
    inputs = [k.Input((1,), dtype="string") for _ in range(2)]
    users = k.layers.StringLookup(vocabulary=["ann", "bo", "cy"])
    items = k.layers.StringLookup(mask_token="", num_oov_indices=2)
    items.adapt(["fig"])
    tables = {
        "user": k.layers.Embedding(4, 2, name="user"),
        "item": k.layers.Embedding(4, 2, name="item", mask_zero=True),
    }
    rows = [tables["user"](users(inputs[0])), tables["item"](items(inputs[1]))]
    return k.Model(inputs, k.layers.Add()(rows)), tables, {"user": users, "item": items}


def nested(k):
    """The text layer and the table are each inside a model of their own."""
    words = k.layers.TextVectorization(vocabulary=["fig", "yam", "oat"])
    table, tags = k.layers.Embedding(5, 2, name="words"), k.layers.Embedding(7, 2, name="tags")
    text, tag = k.Input((1,), dtype="string"), k.Input((1,), dtype="int32")
    ids = k.Sequential([words])(text)
    pooled = k.Sequential([table, k.layers.GlobalAveragePooling1D()])(ids)
    total = k.layers.Add()([pooled, k.layers.Flatten()(tags(tag))])
    return k.Model([text, tag], total), {"words": table}, {"words": words}


def transformer(k):
    class TokenAndPosition(k.layers.Layer):
        def __init__(self, **options):
            super().__init__(**options)
            self.token_emb, self.pos_emb = k.layers.Embedding(6, 3), k.layers.Embedding(4, 3)

        def call(self, ids):
            return self.token_emb(ids) + self.pos_emb(tf.range(4))

    block = TokenAndPosition()
    model = k.Sequential([k.Input((4,), dtype="int32"), block])
    model(tf.zeros((1, 4), tf.int32))
    return model, {"token": block.token_emb, "position": block.pos_emb}


for version, k in ((2, tf_keras), (3, keras)):
    k.utils.set_random_seed(version)
    words = k.layers.TextVectorization()
    words.adapt(TEXTS)
    record(f"{version}-text.keras", *classifier(k, words, mask_zero=True), {"words": words})
    model, tables = classifier(k, mask_zero=True)
    for name in ("ids.h5", "ids.weights.h5", *(["ids-old-weights.h5"] if version == 2 else [])):
        record(f"{version}-{name}", model, tables)
    record(f"{version}-two.keras", *recommender(k))
    record(f"{version}-nested.keras", *nested(k))
    record(f"{version}-custom.weights.h5", *transformer(k))

record("3-custom.h5", *transformer(keras))
record("3-nested.h5", *nested(keras))
model, tables = classifier(keras)
model.quantize("int8")
record("3-int8.keras", model, tables)
table = keras.layers.Embedding(6, 3, name="words", dtype="bfloat16")
model = keras.Sequential([keras.Input((2,), dtype="int32"), table])
record("3-bfloat16.keras", model, {"words": table})
(FOLDER / "expected.json").write_text(json.dumps(expected, ensure_ascii=False), encoding="utf-8")

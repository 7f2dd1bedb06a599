"""Bounds far above real use, so that a mistake or a damaged file is refused at once."""

from typing import NamedTuple

from embcli.core.errors import EmbcliError


class Limit(NamedTuple):
    name: str
    most: int
    unit: str

    def check(self, amount: int, where: str, hint: str | None = None) -> None:
        """Refuse `amount` if it is past the limit. `where` names the file, line or option."""
        if amount > self.most:
            raise self.error(where, hint)

    def error(self, where: str, hint: str | None = None) -> EmbcliError:
        return EmbcliError(
            f"{where}: past the limit on {self.name}, {self.most:,} {self.unit}",
            hint or "Check that this is the input you meant, and that it is not damaged.",
        )


LINE_BYTES = Limit("line length", 32 << 20, "bytes")
TOKEN_BYTES = Limit("token length", 64 << 10, "bytes")
JSON_DEPTH = Limit("JSON nesting", 100, "levels")
JSON_BYTES = Limit("the size of a JSON file", 256 << 20, "bytes")
HEADER_BYTES = Limit("header size", 100_000_000, "bytes")
PICKLE_BYTES = Limit("a checkpoint's size without its tensors", 256 << 20, "bytes")
PICKLE_STEPS = Limit("the length of a checkpoint's pickle", 10_000_000, "instructions")
TENSORS = Limit("the number of tensors in a file", 250_000, "tensors")
NGRAM_LENGTH = Limit("the length of fastText's n-grams", 100, "characters")
# A torch view with a stride of zero repeats its values, so it can be far larger than its file.
REPEATED_VALUES = Limit("the size of a tensor that repeats its values", 1 << 24, "values")
GGUF_KEYS = Limit("the number of keys in a GGUF file", 250_000, "keys")
GGUF_NESTED_ARRAYS = Limit("arrays inside a GGUF file's arrays", 100_000, "arrays")
ONNX_FIELDS = Limit("the size of an ONNX graph", 5_000_000, "fields")
ONNX_DEPTH = Limit("graphs inside an ONNX graph", 30, "levels")
WIDTH = Limit("a table's width", 1 << 20, "columns")
TOKEN_ID = Limit("token IDs in a vocabulary file", 20_000_000, "IDs")
FRESH_VALUES = Limit("rows x width for a fresh table", 1 << 31, "values")
BATCH_ITEMS = Limit("a padded batch", 50_000_000, "positions")
EXPLAINED_ITEMS = Limit("the batch that `padding` explains", 500_000, "positions")
TORCH_VALUES = Limit("items x width held in torch", 1 << 26, "values")
LAYER_VALUES = Limit("the weights of layers that embcli makes", 1 << 29, "values")
ATTENTION_VALUES = Limit("heads x length x length in attention", 1 << 28, "values")
TAGGED_WORDS = Limit("the size of a tagged corpus", 10_000_000, "words")
TRAINING_TEXT = Limit("the size of a text to train on", 50_000_000, "characters")
ONE_HOT_VALUES = Limit("IDs x rows in compare-onehot", 1 << 32, "values")
COMPARED_VALUES = Limit("items x width in a similarity matrix or a plot", 1 << 24, "values")
TEMPLATE_TIME = Limit("the time that a chat template takes for one chat", 2, "seconds")
TEMPLATE_MEMORY = Limit("the memory of a chat template", 1 << 30, "bytes")
TEMPLATE_OUTPUT = Limit("a rendered chat, past ten times its input", 1 << 20, "characters")
WORD_TEST_BYTES = Limit("the size of a word-pair or analogy file", 32 << 20, "bytes")
METADATA_COLUMNS = Limit("the number of different fields in JSON rows", 100_000, "fields")
METADATA_BYTES = Limit("the size of a CSV or TSV file of metadata", 1 << 30, "bytes")
UNPACKED_BYTES = Limit("decompressed size", 256 << 30, "bytes")
UNPACKED_RATIO = Limit("decompressed size, once over 256 MiB", 100, "times the compressed size")
IMAGE_PIXELS = Limit("image size", 100_000_000, "pixels")
SCRIPT_BYTES = Limit("a file of TorchScript code", 1 << 23, "bytes")

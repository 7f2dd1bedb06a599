"""Make samples/documents.npy and new-documents.npy: `python -m tests.make_sample_documents`.

Each row is the sentence embedding, by one of the models below (Apache 2.0), of one title in
samples/titles.csv. The titles are made-up support tickets, with a few copies and strays among them.
"""

import csv

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from tests.support import SAMPLES

MODELS = {
    "documents.npy": "sentence-transformers/all-MiniLM-L6-v2",
    "new-documents.npy": "sentence-transformers/all-MiniLM-L12-v2",
}

if __name__ == "__main__":
    with (SAMPLES / "titles.csv").open(encoding="utf-8", newline="") as file:
        titles = [row["title"] for row in csv.DictReader(file)]
    for name, source in MODELS.items():
        tokenizer, model = AutoTokenizer.from_pretrained(source), AutoModel.from_pretrained(source)
        with torch.no_grad():
            outputs = [model(**tokenizer(title, return_tensors="pt")) for title in titles]
        means = torch.cat([output.last_hidden_state.mean(dim=1) for output in outputs])
        np.save(SAMPLES / name, torch.nn.functional.normalize(means).half().numpy())

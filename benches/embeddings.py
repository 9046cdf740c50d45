"""Embeds 101,000 glosses of WordNet (Princeton University) with all-MiniLM-L6-v2: embeddings.py WORDNET OUT.

WORDNET is a folder of its data files. OUT gets the vectors in a random order, as little-endian floats.
"""

import random
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL, COUNT, BATCH = "Xenova/all-MiniLM-L6-v2", 101_000, 128


def glosses(folder: Path) -> list[str]:
    lines = (
        line
        for file in sorted(folder.glob("data.*"))
        for line in file.read_text().splitlines()
    )
    texts = sorted(
        {line.split("|", 1)[1].split(";")[0].strip() for line in lines if "|" in line}
    )
    return random.Random(1).sample(texts, COUNT)


def main(wordnet: str, out: str) -> None:
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_padding()
    model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    texts, vectors = glosses(Path(wordnet)), np.empty((COUNT, 384), "<f4")
    by_length = np.argsort([len(text) for text in texts])
    for rows in np.array_split(by_length, COUNT // BATCH):
        encoded = tokenizer.encode_batch([texts[row] for row in rows])
        ids, mask = (
            np.array([one.ids for one in encoded]),
            np.array([one.attention_mask for one in encoded]),
        )
        tokens = model.run(
            None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        )[0]
        sums = (tokens * mask[..., None]).sum(axis=1)
        vectors[rows] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    vectors.tofile(out)


main(*sys.argv[1:])

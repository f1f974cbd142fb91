"""Tokenise JSONL files in parallel into train and val splits. If it is killed, run it again.

python tokenise.py "corpus/*.jsonl.gz" tokens
"""

import sys
import zlib
from functools import partial

import numpy as np
from tokenizers import Tokenizer

import mdsformat

tokenizer = Tokenizer.from_pretrained("openai-community/gpt2")
END = tokenizer.token_to_id("<|endoftext|>")


def tokenise(split, sample):
    # The text decides, so that copies of a document land on the same side.
    is_held_out = zlib.crc32(sample["text"].encode()) % 20 == 0
    if is_held_out == (split == "val"):
        yield {"tokens": np.array([*tokenizer.encode(sample["text"]).ids, END], np.uint16)}


if __name__ == "__main__":
    source, out = sys.argv[1:]
    documents = mdsformat.read_json(source, columns=["text"], files_per_partition=1)
    for split in ("train", "val"):
        options = {"columns": {"tokens": "ndarray:uint16"}, "compression": "zstd", "mode": "resume"}
        print(split, documents.to_mds(f"{out}/{split}", partial(tokenise, split), **options))

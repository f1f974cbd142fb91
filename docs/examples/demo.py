"""Write the standard library's docstrings, read them back shuffled through workers, and check every sample."""

import ast
import sysconfig
import tempfile
import time
from pathlib import Path

import numpy as np
from torch.utils.data import DataLoader

from mdsformat import MDSWriter, StreamingDataset

COLUMNS = {"id": "int64", "text": "str", "words": "str-list", "lines": "json", "codes": "ndarray"}


def docstrings():
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and (text := ast.get_docstring(node)):
                yield text


def main():
    samples = [
        {
            "id": number,
            "text": text,
            "words": text.split(),
            "lines": [line.split() for line in text.splitlines()],
            "codes": np.frombuffer(text.encode(), np.uint8),
        }
        for number, text in enumerate(docstrings())
    ]
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        with MDSWriter(columns=COLUMNS, out=folder, size_limit="1mb") as writer:
            for sample in samples:
                writer.write(sample)
        print(f"wrote {len(samples):,} docstrings at {len(samples) / (time.perf_counter() - start):,.0f} a second")
        start = time.perf_counter()
        batches = list(DataLoader(StreamingDataset(local=folder, shuffle=True), batch_size=64, num_workers=2))
        print(f"read them shuffled at {len(samples) / (time.perf_counter() - start):,.0f} a second")
    seen = []
    for batch in batches:
        for row, number in enumerate(batch["id"].tolist()):
            assert all(batch[name][row] == samples[number][name] for name in ("text", "words", "lines"))
            assert np.array_equal(batch["codes"][row], samples[number]["codes"])
            seen.append(number)
    assert seen != sorted(seen) == list(range(len(samples)))
    print("every sample came back once, unchanged")


if __name__ == "__main__":
    main()

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from mdsformat import MDSWriter, RandomAccessDataset
from mdsformat.cli.main import main

ROOT = Path(__file__).parent.parent
COLUMNS = {"id": "int", "text": "str"}


def row(i):
    return {"id": i, "text": f"sample {i:08d} " * 3}


def write_ids(out, numbers, per_shard=10, **options):
    """Write numbered samples, about `per_shard` to a shard."""
    numbers = range(numbers) if isinstance(numbers, int) else numbers
    with MDSWriter(columns=COLUMNS, out=out, **{"size_limit": 215 + 64 * per_shard} | options) as writer:
        for i in numbers:
            writer.write(row(i))
    return out


def write(out, columns, samples, **options):
    with MDSWriter(columns=columns, out=out, **options) as writer:
        for sample in samples:
            writer.write(sample)
    return out


def ids(samples):
    found = list(samples)
    assert all(sample == row(sample["id"]) for sample in found)
    return [sample["id"] for sample in found]


def stored_ids(location, **options):
    return ids(RandomAccessDataset(location, **options))


def batch_ids(batches):
    return [batch["id"].tolist() for batch in batches]


def flat(lists):
    return [item for items in lists for item in items]


def files(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in sorted(Path(folder).rglob("*")) if p.is_file()}


def edit_index(folder, change):
    index = json.loads((folder / "index.json").read_text())
    change(index)
    (folder / "index.json").write_text(json.dumps(index))


def same(a, b):
    """Equal in value and in type, all the way down."""
    if type(a) is not type(b) and not (isinstance(a, dict) and isinstance(b, dict)):
        return False
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    if type(a).__name__ == "Tensor":
        return a.dtype == b.dtype and a.shape == b.shape and same(a.tolist(), b.tolist())
    if isinstance(a, np.ndarray):
        return a.dtype == b.dtype and a.shape == b.shape and same(a.tolist(), b.tolist())
    return repr(a) == repr(b) if isinstance(a, float | np.floating) else a == b


def python(code, *arguments, wait=True, check=True, **environment):
    """Run a script in a process of its own, and return what it printed, or the process."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    process = subprocess.Popen(
        command, cwd=ROOT, env=os.environ | environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    return finished(process, check) if wait else process


def cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def finished(process, check=True):
    out, errors = process.communicate(timeout=200)
    assert not check or process.returncode == 0, errors[-4000:]
    return out if check else process.returncode

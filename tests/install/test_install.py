"""The committed package, installed with no extras in a clean environment outside the checkout."""

import subprocess
import sys

import pytest

from tests.support import ROOT
from tests.test_docs import EXAMPLES

TYPED = """
from mdsformat import MDSWriter, StreamingDataLoader, StreamingDataset, read_json

writer = MDSWriter(columns={"x": "int"}, out="out")
count: int = read_json("a.jsonl", columns=["x"]).to_mds("out") + writer.num_samples
epoch: int = StreamingDataLoader(StreamingDataset(local="out"), batch_size=2).dataset.next_epoch
MDSWriter(columns={"x": "int"}, out="out", mode="replace")
"""


@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_works_and_is_typed(tmp_path, source):
    def run(*command, check=True):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert not check or done.returncode == 0, done.stderr[-2000:]
        return done.stdout

    python, package = tmp_path / "env/bin/python", f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "env")
    run(python, "-m", "pip", "install", "-q", "-c", ROOT / "requirements/dev.txt", package)
    run(python, "-c", EXAMPLES["README.md-0"])
    command = tmp_path / "env/bin/mdsformat"
    for arguments in (
        ["data", "a.parquet"],
        ["a.parquet", "a.jsonl"],
        ["a.jsonl", "a.jsonl", "again", "--blocksize=9"],
    ):
        run(command, "convert", *arguments)
    assert run(command, "verify", "again").startswith("ok: 2 samples")
    assert run(command, "head", "again", "-n1", "--json") == '{"label":1,"words":["a","b","c"]}\n'
    (tmp_path / "script.py").write_text(TYPED)
    report = run(sys.executable, "-m", "mypy", "--strict", "--python-executable", python, "script.py", check=False)
    assert 'script.py:7: error: Argument "mode"' in report and "Found 1 error" in report

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import mdsformat
from tests.support import ROOT, python

EXAMPLES = {
    f"{page.name}-{number}": code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_run(name, tmp_path):
    (tmp_path / "example.py").write_text(f"{EXAMPLES[name]}\nprint('done')")
    done = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.endswith("done\n"), done.stderr[-4000:]


def test_the_command_line_example_runs(tmp_path):
    (script,) = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/cli.md").read_text(), re.DOTALL)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)
    assert (tmp_path / "rows.parquet").exists()


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"::: mdsformat\.(\w+)", (ROOT / "docs/api.md").read_text())
    assert {name for name in mdsformat.__all__ if not name.endswith("Error")} == set(listed) - {"errors"}


def test_the_demo_checks_every_sample():
    assert "every sample came back once" in python("from docs.examples.demo import main; main()")

import re

import pytest

from tests.support import ROOT, python

EXAMPLES = {
    f"{page.name}-{number}": code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_run(name, tmp_path):
    assert python(f"import os\nos.chdir({str(tmp_path)!r})\n{EXAMPLES[name]}\nprint('done')").endswith("done\n")


def test_the_demo_checks_every_sample():
    assert "every sample came back once" in python("from docs.examples.demo import main; main()")

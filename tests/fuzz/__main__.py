"""python -m tests.fuzz TARGET [libFuzzer's options]"""

import sys
import warnings
from functools import partial
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["mdsformat"]):
    from tests.fuzz.targets import TARGETS, survives

target, corpus = sys.argv[1], Path("build/fuzz", sys.argv[1])
corpus.mkdir(parents=True, exist_ok=True)
for number, seed in enumerate(TARGETS[target][1]):
    (corpus / f"seed-{number}").write_bytes(seed)
warnings.simplefilter("ignore")
limits = ["-max_total_time=600", "-timeout=10", "-rss_limit_mb=2048", "-max_len=8192", f"-artifact_prefix={corpus}-"]
atheris.Setup([sys.argv[0], *limits, *sys.argv[2:], str(corpus)], partial(survives, target))
atheris.Fuzz()

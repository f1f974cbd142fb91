"""The programs in docs/examples, run as their first lines say."""

import gzip
import json
import os
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from PIL import Image

from benchmarks.servers import free_port
from benchmarks.workloads import text
from mdsformat import read_mds
from tests.support import ROOT, finished, write


def start(name, *arguments, launcher=()):
    command = [sys.executable, *launcher, ROOT / "docs/examples" / name, *arguments]
    return subprocess.Popen(list(map(str, command)), text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def kill(job):
    for process in [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]:
        process.kill()
    assert finished(job, check=False) == -9


def gpt2():
    from tokenizers import Tokenizer

    try:
        return Tokenizer.from_pretrained("openai-community/gpt2")
    except OSError as error:
        pytest.skip(f"GPT-2's tokenizer cannot be downloaded: {error}")


def tokenise_with_a_kill(folder):
    """Return the documents that went in."""
    rng = np.random.default_rng(0)
    documents = [text(rng, 60) for _ in range(4000)]
    for n in range(8):
        with gzip.open(folder / f"{n}.jsonl.gz", "wt") as file:
            file.writelines(json.dumps({"text": own}) + "\n" for own in documents[500 * n : 500 * n + 500])
    job = start("tokenise.py", folder / "*.jsonl.gz", folder / "out")
    while not list(folder.glob("out/train/part.*/.done.json")):
        assert job.poll() is None, job.stderr.read()
        time.sleep(0.005)
    kill(job)
    assert not (folder / "out/train/index.json").exists()
    finished(start("tokenise.py", folder / "*.jsonl.gz", folder / "out"))
    return documents


@pytest.mark.filterwarnings("ignore")
def test_tokenising_survives_a_kill(tmp_path):
    tokenizer, documents = gpt2(), tokenise_with_a_kill(tmp_path)
    train, val = (
        [tokenizer.decode(sample["tokens"].tolist()) for sample in read_mds(tmp_path / "out" / split)]
        for split in ("train", "val")
    )
    assert 100 < len(val) < 300
    assert (train, sorted(train + val)) == ([own for own in documents if own not in set(val)], sorted(documents))


def test_a_killed_language_model_resumes_with_the_same_losses(tmp_path, s3):
    rng = np.random.default_rng(0)
    for name in ("web", "code"):
        samples = ({"tokens": rng.integers(500, size=rng.integers(1, 90))} for _ in range(25))
        write(f"{s3}/{name}", {"tokens": "ndarray:uint16"}, samples, size_limit=1000)

    def run(folder):
        launcher = "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"
        arguments = tmp_path / folder, f"{s3}/web", f"{s3}/code"
        return start("train_language_model.py", *arguments, launcher=[*launcher, f"--master-port={free_port()}"])

    whole, job = finished(run("whole")).splitlines(), run("killed")
    assert [job.stdout.readline().strip() for _ in range(12)] == whole[:12]
    kill(job)
    resumed = finished(run("killed")).splitlines()
    assert (len(whole), resumed) == (40, whole[-len(resumed) :])
    assert 10 <= len(resumed) <= 30


def test_a_classifier_scores_the_same_on_one_process_and_on_two(tmp_path, s3, user_cache):
    rng = np.random.default_rng(0)

    def sample(label):
        pixels = rng.integers(200, size=(16, 16, 3), dtype=np.uint8)
        pixels[4 * label : 4 * label + 4] += 12
        return {"image": Image.fromarray(pixels), "label": label}

    for split, count in (("train", 1200), ("val", 225)):
        samples = map(sample, rng.integers(4, size=count))
        write(f"{s3}/{split}", {"image": "png", "label": "int64"}, samples, size_limit="16kb")
    two, one = (finished(start("classify_images.py", s3, tmp_path / "model.ckpt", n, "128kb")) for n in (2, 1))
    assert one.split()[-2:] == two.split()[-2:]
    correct = float(one.split()[-1]) * 225
    assert 70 < correct < 225 and correct == pytest.approx(round(correct), abs=1e-3)
    assert all(sum(map(os.path.getsize, own.glob("*.mds"))) <= 128 << 10 for own in user_cache.glob("shards/*"))

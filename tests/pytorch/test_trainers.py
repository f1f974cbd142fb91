import json
import subprocess
import sys

from benchmarks.servers import free_port
from tests.support import ROOT, flat, write_ids


def train(name, folder, torchrun=True):
    write_ids(folder / "data", 51)
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    command = [sys.executable, *launcher * torchrun, ROOT / "tests/pytorch/trainers.py", name, folder]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200, cwd=folder)
    assert done.returncode == 0, done.stderr[-3000:]
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(2)], done.stderr


def test_torchrun_sees_every_sample_once_and_uneven_ranks_stop_together(tmp_path):
    ((plain0, short), (plain1, long)), log = train("ddp", tmp_path)
    assert sorted(flat(plain0 + plain1)) == list(range(51))
    assert len(short) == len(long) == 7
    assert "samples left unread" in log


def test_the_hugging_face_trainer_sees_every_sample_once_or_is_refused(tmp_path):
    ((seen0, errors), (seen1, _)), _ = train("hugging_face", tmp_path)
    assert sorted(flat(seen0 + seen1)) == list(range(51))
    assert ["rank=0, world_size=1" in error for error in errors] == [True, True]


def test_lightning_resumes_mid_epoch_and_at_an_epochs_end(tmp_path):
    ranks, _ = train("lightning", tmp_path, torchrun=False)
    assert sorted(flat(ranks[0][0][0][:7] + ranks[1][0][0][:7])) == list(range(51))
    for plain, expanding, reloaded in ranks:
        assert len(plain[0]) == 21
        assert plain[1:] == [plain[0][10:], plain[0][7:], plain[0][7:]]
        assert expanding == reloaded == plain


def test_large_states_reach_rank_0_and_a_rank_that_saves_alone_keeps_its_own(tmp_path):
    ((states, alone), (other, _)), log = train("saving", tmp_path)
    assert [state["carry"] for state in states] == ["0" * (9 << 20), "1" * (9 << 20)]
    assert states[1] == other
    assert alone and "not every rank saved" in log


def test_ranks_with_different_orders_are_told(tmp_path):
    (agreeing, other_seed, peeked), _ = train("disagreeing", tmp_path)[0]
    assert (agreeing, len(other_seed), len(peeked)) == ([], 1, 1)
    assert "in another order" in peeked[0]

"""Train a tiny language model on a packed, weighted mix. If it is killed, run it again, and it goes on exactly.

torchrun --nproc-per-node 2 train_language_model.py run s3://bucket/web s3://bucket/code
"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from packing import PackedDataset

from mdsformat import Stream, StreamingDataLoader

VOCABULARY, STEPS, SAVE_EVERY = 50_257, 40, 5


def save(path, loader, **rest):
    # Each rank holds other leftover tokens, so the checkpoint has the states of all.
    states = [None] * dist.get_world_size()
    dist.all_gather_object(states, loader.state_dict())
    if dist.get_rank() == 0:
        torch.save({"loader": states, **rest}, path.with_suffix(".part"))
        path.with_suffix(".part").replace(path)


def main(folder, web, code):
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    layers = torch.nn.Sequential(torch.nn.Embedding(VOCABULARY, 8), torch.nn.Linear(8, VOCABULARY))
    model = torch.nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    streams = [Stream(remote=web, proportion=0.8), Stream(remote=code, proportion=0.2)]
    dataset = PackedDataset(streams=streams, shuffle=True, length=17)
    loader, step = StreamingDataLoader(dataset, batch_size=4, num_workers=1), 0

    Path(folder).mkdir(exist_ok=True)
    if (path := Path(folder, "checkpoint.pt")).exists():
        saved = torch.load(path)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        loader.load_state_dict(saved["loader"])
        step = saved["step"]

    while True:
        for batch in loader:
            inputs, targets = batch["tokens"][:, :-1].clamp(min=0), batch["tokens"][:, 1:]
            loss = torch.nn.functional.cross_entropy(model(inputs).flatten(0, 1), targets.flatten(), ignore_index=-1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            if dist.get_rank() == 0:
                print(f"step {step} loss {loss.item()}", flush=True)
            if step % SAVE_EVERY == 0:
                save(path, loader, model=model.state_dict(), optimizer=optimizer.state_dict(), step=step)
            if step >= STEPS:
                return


if __name__ == "__main__":
    main(*sys.argv[1:])
    dist.destroy_process_group()

"""Two-process training runs. Each rank writes what it trained on to a file of its own."""

import json
import logging
import os
import sys
from datetime import timedelta
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist

from mdsformat import ConfigError, StreamingDataLoader, StreamingDataset
from mdsformat.pytorch import gathering

FOLDER = Path(sys.argv[2])


def dataset(kind=StreamingDataset, **options):
    return kind(local=FOLDER / "data", shuffle=True, **options)


class Lopsided(StreamingDataset):
    def expand(self, sample, carry):
        return [sample] * (1 + int(os.environ["RANK"]))


class Late(StreamingDataset):
    """Always holds one sample back, so that a rank's state is of use to no other."""

    def expand(self, sample, carry):
        yield from self.flush(carry)
        carry["id"] = sample["id"]

    def flush(self, carry):
        return [dict(carry)] if carry else []


class Model(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)
        self.seen = []

    def forward(self, id, **_):
        self.seen.append(id.tolist())
        return {"loss": super().forward(id[:, None].float()).mean()}


def ddp():
    datasets, found = [dataset(), dataset(Lopsided)], []
    dist.init_process_group("gloo")
    for each in datasets:
        model = torch.nn.parallel.DistributedDataParallel(Model())
        for batch in StreamingDataLoader(each, batch_size=4, num_workers=1):
            model(**batch)["loss"].backward()
        found.append(model.module.seen)
    return found


def disagreeing():
    dist.init_process_group("gloo")
    rank, found = dist.get_rank(), []
    logging.getLogger("mdsformat").addFilter(lambda record: found[-1].append(record.getMessage()))
    for size, seed, peeks in [(48, 0, False), (46, rank, False), (44, 0, rank == 0)]:
        found.append([])
        loader = StreamingDataLoader(dataset(epoch_size=size, shuffle_seed=seed), batch_size=2)
        if peeks:
            next(iter(loader))
        for _ in (*loader, *loader) if size == 48 else loader:
            dist.barrier()
    return found


def saving():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    state = {"workers": {"world_size": 2}, "carry": str(rank) * (9 << 20)}
    together = gathering.gathered(state, 5)
    gathering._PATIENCE = timedelta(seconds=0.2)
    return together, gathering.gathered(state, 6 + rank) is state


def hugging_face():
    from transformers import Trainer, TrainingArguments

    class StreamingTrainer(Trainer):
        def get_train_dataloader(self):
            return StreamingDataLoader(self.train_dataset, batch_size=4)

    arguments = TrainingArguments(
        FOLDER / "run", num_train_epochs=1, use_cpu=True, ddp_backend="gloo", save_strategy="no", report_to=[]
    )
    trainer = StreamingTrainer(Model(), arguments, train_dataset=dataset(columns=["id"]))
    trainer.train()
    errors = []
    for attempt in (
        Trainer(Model(), arguments, train_dataset=dataset(columns=["id"])).train,
        lambda: len(trainer.accelerator.prepare(torch.utils.data.DataLoader(dataset(), 4))),
    ):
        try:
            attempt()
        except ConfigError as error:
            errors.append(str(error))
    return trainer.model.seen, errors


def fit(loader, checkpoint=None, callbacks=(), **options):
    """Return the batches of a Lightning run. `loader()` makes its loader."""
    import lightning as pl

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def train_dataloader(self):
            return loader()

        def training_step(self, batch):
            return self.model(**batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.001)

    options |= {"logger": False, "enable_progress_bar": False, "enable_checkpointing": bool(callbacks)}
    trainer = pl.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", max_epochs=3, callbacks=list(callbacks), **options
    )
    trainer.fit(module := Module(), ckpt_path=checkpoint and FOLDER / f"{checkpoint}.ckpt")
    return module.model.seen


def savers(name):
    from lightning.pytorch.callbacks import ModelCheckpoint

    save = partial(ModelCheckpoint, FOLDER / name, save_top_k=-1)
    return [save("{step}", every_n_train_steps=1), save("{epoch}")]


def resumes(name, kind, **options):
    def loader():
        return StreamingDataLoader(dataset(kind), batch_size=4)

    whole = fit(loader, callbacks=savers(name), **options)
    return [whole, *(fit(loader, f"{name}/{point}", **options) for point in ("step=10", "step=7", "epoch=0"))]


def lightning():
    found = [resumes("plain", StreamingDataset), resumes("late", Late)]
    found.append(resumes("reloaded", Late, reload_dataloaders_every_n_epochs=1))
    return found


if __name__ == "__main__":
    result = globals()[sys.argv[1]]()
    (FOLDER / f"rank{os.environ['LOCAL_RANK']}.json").write_text(json.dumps(result))
    dist.barrier()

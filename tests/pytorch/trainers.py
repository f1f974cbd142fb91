"""Two-process training runs. Each rank writes what it trained on to a file of its own."""

import json
import logging
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

from mdsformat import ConfigError, StreamingDataLoader, StreamingDataset

FOLDER = Path(sys.argv[2])


def dataset(kind=StreamingDataset, **options):
    return kind(local=FOLDER / "data", shuffle=True, **options)


class Lopsided(StreamingDataset):
    def expand(self, sample, carry):
        return [sample] * (1 + int(os.environ["RANK"]))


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


def lightning():
    import lightning as pl

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, batch):
            return self.model(**batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.001)

    def fit(checkpoint=None, callbacks=()):
        options = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": bool(callbacks)}
        trainer = pl.Trainer(
            accelerator="cpu", devices=2, strategy="ddp", max_epochs=3, callbacks=list(callbacks), **options
        )
        trainer.fit(module := Module(), StreamingDataLoader(dataset(), batch_size=4), ckpt_path=checkpoint)
        return module.model.seen

    save = pl.pytorch.callbacks.ModelCheckpoint
    savers = [save(FOLDER, "{step}", every_n_train_steps=1, save_top_k=-1), save(FOLDER, "{epoch}", save_top_k=-1)]
    return [fit(callbacks=savers), *(fit(FOLDER / f"{name}.ckpt") for name in ("step=10", "step=7", "epoch=0"))]


if __name__ == "__main__":
    result = globals()[sys.argv[1]]()
    (FOLDER / f"rank{os.environ['LOCAL_RANK']}.json").write_text(json.dumps(result))
    dist.barrier()

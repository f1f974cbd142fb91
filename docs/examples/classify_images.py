"""Train and evaluate a small image classifier with Lightning, under a cache limit.

The data has train and val splits, each with an `image` and a `label`. Evaluation counts every image once, so it gives
the same accuracy on any number of processes.

python classify_images.py s3://bucket/images model.ckpt PROCESSES CACHE_LIMIT
"""

import sys
from pathlib import Path

import lightning
import numpy as np
import torch
from torch import nn
from torchmetrics.classification import MulticlassAccuracy

from mdsformat import StreamingDataLoader, StreamingDataset

CLASSES = 10


class Images(StreamingDataset):
    def __getitem__(self, at):
        sample = super().__getitem__(at)
        pixels = np.asarray(sample["image"].convert("RGB").resize((16, 16)), np.float32) / 255
        return pixels.transpose(2, 0, 1), sample["label"]


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 7 * 7, CLASSES))
        self.accuracy = MulticlassAccuracy(CLASSES, average="micro")

    def training_step(self, batch):
        return nn.functional.cross_entropy(self.layers(batch[0]), batch[1])

    def test_step(self, batch):
        self.accuracy(self.layers(batch[0]), batch[1])
        self.log("accuracy", self.accuracy)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


def main(remote, checkpoint, processes, cache_limit):
    def loader(split):
        dataset = Images(remote=remote, split=split, shuffle=split == "train", cache_limit=cache_limit)
        return StreamingDataLoader(dataset, batch_size=16)

    lightning.seed_everything(0)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="cpu", devices=int(processes), max_epochs=2, **quiet)
    if not Path(checkpoint).exists():
        trainer.fit(Classifier(), loader("train"))
        trainer.save_checkpoint(checkpoint)
    (result,) = trainer.test(Classifier(), loader("val"), ckpt_path=checkpoint, verbose=False)
    trainer.print("accuracy", result["accuracy"])


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Packing documents into sequences of one length. It resumes exactly, with no counters here."""

import numpy as np

from mdsformat import StreamingDataset


class PackedDataset(StreamingDataset):
    def __init__(self, *, length, padding=-1, **arguments):
        super().__init__(**arguments)
        self.length, self.padding = length, padding

    def expand(self, sample, carry):
        tokens = np.concatenate([carry.get("tokens", np.empty(0, np.int64)), sample["tokens"].astype(np.int64)])
        whole = len(tokens) // self.length * self.length
        carry["tokens"] = tokens[whole:]
        for sequence in tokens[:whole].reshape(-1, self.length):
            yield {"tokens": sequence}

    def flush(self, carry):
        if len(rest := carry.get("tokens", ())):
            yield {"tokens": np.pad(rest, (0, self.length - len(rest)), constant_values=self.padding)}

"""`MDSWriter`."""

import logging
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from types import TracebackType
from typing import Any, Literal, Self

from mdsformat.errors import ConfigError, MDSError, StorageError
from mdsformat.format.encoder import SampleEncoder
from mdsformat.writing.destination import Destination, Out
from mdsformat.writing.shard_log import ShardLog
from mdsformat.writing.shards import ShardOptions, ShardSink
from mdsformat.writing.transaction import Transaction

logger = logging.getLogger("mdsformat")

Mode = Literal["create", "overwrite", "append", "resume"]

_LARGE_SAMPLE = 1 << 31


def resolve_mode(mode: str, exist_ok: bool) -> str:
    if exist_ok and mode not in ("create", "overwrite"):
        raise ConfigError(f"exist_ok=True means mode='overwrite', and cannot go with mode={mode!r}")
    return "overwrite" if exist_ok else mode


class MDSWriter:
    """Writes samples to shards, and publishes the index when it finishes. Use it in a `with` block.

    Args:
        columns: The name and encoding of each column. Other keys of a sample are not stored.
        out: A folder, a URL, or `(folder, URL)`.
        keep_local: With `out=(folder, URL)`, also keep the dataset in the folder.
        compression: `zstd`, `gz`, `bz2`, `br` or `snappy`, perhaps with a level as in `zstd:7`.
        hashes: Hashes to record for each shard. None means `xxh3_64`, and `[]` means none.
        size_limit: The uncompressed size at which a shard ends, in bytes or as in `"64mb"`.
        progress_bar: Show the samples stored so far.
        max_workers: How many finished shards may be compressed and stored at once. The default is two.
        retry: How many more times to try a failed upload.
        exist_ok: The same as `mode="overwrite"`.
        mode: What to do if `out` holds data: refuse it (`create`), replace it once the new dataset is whole
            (`overwrite`), add to it (`append`), or keep the complete shards of a write that stopped (`resume`).
        storage_options: Settings for the storage client.
    """

    def __init__(
        self,
        *,
        columns: Mapping[str, str],
        out: Out,
        keep_local: bool = False,
        compression: str | None = None,
        hashes: Sequence[str] | None = None,
        size_limit: int | str | None = 1 << 26,
        progress_bar: bool = False,
        max_workers: int | None = None,
        retry: int = 2,
        exist_ok: bool = False,
        mode: Mode = "create",
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._encoder = SampleEncoder(columns)
        self._encode = self._encoder.encode
        self.columns = dict(columns)
        options = ShardOptions.of(compression, hashes, size_limit, max_workers)
        config = options.config(self._encoder)
        destination = Destination.of(out, keep_local, retry, storage_options)
        self._transaction = Transaction(destination, resolve_mode(mode, exist_ok), job=repr(config.columns))
        self._log = ShardLog(self._transaction, config.columns, mode == "resume", progress_bar)
        self._sink = ShardSink(config, options, self._log.name, self._log.store, self._log.add)
        self._backlog = self._sink.backlog
        self._backlog.passed = self._log.samples
        self._state = "open"
        self._lock = threading.Lock()
        self._unfinished = weakref.finalize(
            self, logger.warning, "%s: the writer was never finished, so it has no index", destination.store.where()
        )

    @property
    def num_samples(self) -> int:
        """The number of the next sample, also after `mode="resume"`. Once the writer has failed, how many it stored."""
        return int(self._backlog)

    def write(self, sample: Mapping[str, Any]) -> None:
        """Add one sample. If it is refused, nothing is written and the writer can go on."""
        record = self._encode(sample, self._backlog)
        if len(record) > _LARGE_SAMPLE:
            self._sink.check_fits(len(record), self.num_samples)
        # `finish` changes the state and then takes the backlog, so a sample that finds it open afterwards is stored.
        if self._backlog.put(record) or self._state != "open":
            with self._lock:
                if self._state == "open":
                    with self._or_abort():
                        self._sink.settle()
                elif self._backlog.withdraw(record) or self._state == "failed":
                    raise self._closed()

    def write_batch(self, batch: Any) -> None:
        """Add an Arrow table or record batch, a pandas frame, or a dict of equally long arrays or lists.

        If any value is refused, none of the batch is written.
        """
        from mdsformat.writing.batches import EncodedBatch  # pyarrow is slow to import

        encoded = EncodedBatch(self._encoder, batch, self.num_samples)
        self._sink.check_fits(*encoded.longest)
        with self._changing():
            self._sink.add_many(encoded.records())

    def finish(self) -> None:
        """Store the last shard and publish the index."""
        if self._state == "finished":
            return
        with self._changing():
            self._state = "finishing"
            self._sink.close(threaded=True)
            self._transaction.publish(self._transaction.journal.stored)
            self._end("finished")

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None:
            self.finish()
        elif self._state == "open":
            self._abort()

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._lock:
            if self._state != "open":
                raise self._closed()
            with self._or_abort():
                yield

    @contextmanager
    def _or_abort(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._abort()
            raise

    def _closed(self) -> StorageError:
        advice = "mode='append' to add more" if self._state == "finished" else "mode='resume' to go on"
        return StorageError(
            f"{self._transaction.destination.store.where()}: this writer has {self._state}; open one with {advice}"
        )

    def _end(self, state: str) -> None:
        self._state = state
        self._unfinished.detach()
        self._log.bar.close()

    def _abort(self) -> None:
        self._end("failed")
        self._backlog.passed = self._sink.abandon() + self._log.samples
        # The error that brought us here matters more than one met while tidying.
        with suppress(MDSError, OSError):
            transaction = self._transaction
            # Without its journal, a resumed overwrite would take the old dataset for its own beginning.
            replacing = len(transaction.old) > len(transaction.kept)
            transaction.close(discard=not (self._log.touched or transaction.resumed or replacing))

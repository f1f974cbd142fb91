"""Checking every byte of a dataset."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mdsformat.errors import ConfigError, CorruptDataError, NotFoundError, UnsafeDataError
from mdsformat.format import hashes
from mdsformat.format.decoder import SampleDecoder
from mdsformat.format.index import ShardInfo
from mdsformat.format.shard import load_shard
from mdsformat.storage.store import Store
from mdsformat.storage.urls import Location, open_store
from mdsformat.writing.progress import progress


@dataclass
class Verification:
    """What `verify` found."""

    shards: int = 0
    samples: int = 0
    unhashed_shards: int = 0
    """Shards with no hash, in which a changed byte may pass for data."""
    skipped_columns: dict[str, str] = field(default_factory=dict)
    """Columns that could not be decoded here, with the reason."""
    problems: list[str] = field(default_factory=list)


def verify(
    path: Location,
    *,
    allow_unsafe_types: bool = False,
    raise_on_problems: bool = True,
    progress_bar: bool | None = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Verification:
    """Check the sizes, hashes and offsets of every shard, and decode every sample. Nothing is cached or changed."""
    store = open_store(path, storage_options)
    index = store.read_index()[0]
    report = Verification(len(index), int(index.samples.sum()))
    bar = progress(progress_bar, "shard", len(index))
    for info in index:
        report.unhashed_shards += not hashes.known(info.raw_data.hashes)
        try:
            _verify_shard(store, info, _decoder(info, allow_unsafe_types, store.where(), report))
        except (CorruptDataError, NotFoundError) as error:
            report.problems.append(str(error))
        bar.update()
    bar.close()
    if report.problems and raise_on_problems:
        raise CorruptDataError("\n".join([f"{len(report.problems)} of {len(index)} shards are bad:", *report.problems]))
    return report


def _decoder(info: ShardInfo, allow_unsafe: bool, where: str, report: Verification) -> SampleDecoder:
    readable = []
    for name in info.column_names:
        try:
            SampleDecoder(info, [name], allow_unsafe, where)
            readable.append(name)
        except (ConfigError, UnsafeDataError) as error:
            report.skipped_columns[name] = str(error)
    return SampleDecoder(info, readable, allow_unsafe, where)


def _verify_shard(store: Store, info: ShardInfo, decoder: SampleDecoder) -> None:
    present = {file.basename: data for file in info.files if (data := store.read_if_present(file.basename)) is not None}
    if not present:
        raise NotFoundError(f"{store.where(info.files[0].basename)}: not found")
    for file in (file for file in info.files if file.basename in present):
        where = store.where(file.basename)
        for _ in decoder.decode_shard(*load_shard(present[file.basename], file, info, where, every_hash=True), where):
            pass

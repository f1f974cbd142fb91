"""Noticing ranks that shuffle differently, whose shares then overlap. No rank ever waits for another here."""

import logging
from contextlib import suppress

from mdsformat.format.hashes import short_key
from mdsformat.pytorch.passes import Timeline
from mdsformat.pytorch.ranks import process_group_place, process_group_store

logger = logging.getLogger("mdsformat")

# Ranks that train in step have all begun their pass by this batch.
CHECKED_STEP = 3


class Agreement:
    """Leaves a note of one pass's order in the process group's store, and later looks for the next rank's."""

    def __init__(self, timeline: Timeline) -> None:
        schedule, place = timeline.schedule, process_group_place()
        self._keys: list[str] = []
        if place is None or timeline.placement.rank is not None or not schedule.recipe.sampling.interleave:
            return
        data = schedule.fingerprint, schedule.order_fingerprint
        notes = short_key(data), short_key(data, timeline.shuffle(), timeline.unfinished)
        self._keys = [f"mdsformat/{(place[0] + 1) % place[1]}/{note}" for note in notes]
        with suppress(RuntimeError):
            for note in reversed(notes):
                process_group_store().set(f"mdsformat/{place[0]}/{note}", "")

    def check(self) -> None:
        """This only warns, because a rank that is far behind looks the same."""
        # The store's host may have finished and gone.
        with suppress(RuntimeError):
            store = self._keys and process_group_store()
            if store and store.check(self._keys[:1]) and not store.check(self._keys[1:]):
                logger.warning(
                    "the next rank reads this dataset in another order, so samples are repeated and others missed; "
                    "give all ranks the same shuffle_seed and cache_limit, and never start an iterator on only some "
                    "(use dataset[0] to look at a sample)"
                )

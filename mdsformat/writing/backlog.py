"""Encoded samples that wait to join their shard together."""


class Backlog:
    """Any thread may `put` without a lock, which would cost a fifth of a small write. The other calls need one."""

    def __init__(self) -> None:
        self._records: list[bytes] = []
        self.passed = 0
        """The samples that came before those which wait here."""
        self.slack = 0
        """The bytes that may still come before the samples should be taken. Racing threads only delay that."""

    def __index__(self) -> int:
        """Return the number of the next sample."""
        return self.passed + len(self._records)

    def put(self, record: bytes) -> bool:
        """Add a sample, and tell whether it is time to take them."""
        self._records.append(record)
        # Each also takes an offset in its shard.
        self.slack = slack = self.slack - len(record) - 4
        return slack < 0

    def take(self) -> list[bytes]:
        count = len(records := self._records.copy())
        self.passed += count
        del self._records[:count]
        return records

    def withdraw(self, record: bytes) -> bool:
        """Remove a sample, or return False if it has been taken."""
        if waits := record in self._records:
            self._records.remove(record)
        return waits

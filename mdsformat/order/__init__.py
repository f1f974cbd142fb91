"""Which sample stands at which position, and for which rank. Pure arithmetic, no I/O."""

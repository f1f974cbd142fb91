"""Reading samples by id."""

"""Local and remote files, and the shard cache."""

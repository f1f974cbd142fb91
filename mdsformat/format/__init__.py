"""The bytes of an MDS dataset: schema, samples, shards, index, compression and hashes."""

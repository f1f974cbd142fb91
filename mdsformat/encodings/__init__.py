"""Values to bytes and back, and the registry that names the encodings."""

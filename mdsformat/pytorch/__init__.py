"""The only layer that imports torch when it loads."""

"""Writing, verifying and merging exported policies."""

"""Tokenises conversations into prefix trees, and lays trees out as batches."""

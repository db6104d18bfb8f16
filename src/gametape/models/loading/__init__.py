"""Locating and loading base models and tokenizers."""

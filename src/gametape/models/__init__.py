"""The base model, its adapters, value heads and decoding."""

"""Serving of exported policies."""

"""Losses as pure, unreduced tensor functions."""

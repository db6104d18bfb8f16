"""Reward components that run a local model."""

"""Simulators, and rollouts of policies in them."""

"""Optimised CPU kernels."""

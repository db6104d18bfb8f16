"""Estimates of a policy's return, with confidence intervals."""

"""Fit Monte-Carlo token values for guided decoding, and distil the guided policy."""

from gametape.stages.train_mc import run_stage

run_stage()

"""Resolve and check the settings, and fingerprint the code, logs and model of each stage."""

from gametape.stages.check import run_stage

run_stage()

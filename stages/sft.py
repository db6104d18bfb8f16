"""Train the behaviour clone: the baseline, and the initial weights of every adapter."""

from gametape.stages.sft import run_stage

run_stage()

"""Score the exported policies and the critic on held-out data, and write the report."""

from gametape.stages.evaluate import run_stage

run_stage()

"""Register the best method as `challenger`, and make it `champion` if the gate passes."""

from gametape.stages.promote import run_stage

run_stage()

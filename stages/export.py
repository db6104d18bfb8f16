"""Export the policy that the argument names, reload it, and verify its outputs."""

from gametape.stages.export import run_stage

run_stage()

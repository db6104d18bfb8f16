"""Export and verify the policy of each self-play role."""

from gametape.stages.export_roles import run_stage

run_stage()

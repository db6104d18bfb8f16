"""Check that the endpoint which simulates the user responds."""

from gametape.stages.user_endpoint import run_stage

run_stage()

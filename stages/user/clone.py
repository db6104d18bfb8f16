"""Train a simulated user on the user's messages in the logs."""

from gametape.stages.user_clone import run_stage

run_stage()

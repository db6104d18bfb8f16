"""Read the logs, or generate them in the simulator, and split the episodes."""

from gametape.stages.trajectories import run_stage

run_stage()

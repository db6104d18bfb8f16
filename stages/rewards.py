"""Label every episode with the reward components, and measure the scale of the returns."""

from gametape.stages.rewards import run_stage

run_stage()

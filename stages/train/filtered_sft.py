"""Continue behaviour cloning on the episodes with the highest returns."""

from gametape.stages.train_filtered_sft import run_stage

run_stage()

"""Pretrain the critic adapter and its value heads on Monte-Carlo returns."""

from gametape.stages.critic import run_stage

run_stage()

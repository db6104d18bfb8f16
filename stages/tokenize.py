"""Tokenise the labelled episodes."""

from gametape.stages.tokenize import run_stage

run_stage()

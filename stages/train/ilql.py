"""ILQL: fit token values for guided decoding, and distil the guided policy into an adapter."""

from gametape.stages.train_ilql import run_stage

run_stage()

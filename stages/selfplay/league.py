"""Train two roles against each other's frozen generations, and distil their final mixtures."""

from gametape.stages.selfplay import run_stage

run_stage()

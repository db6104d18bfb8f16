"""ArCHer: bootstrap the critic's turn values, and train the actor on their advantages."""

from gametape.stages.train_archer import run_stage

run_stage()

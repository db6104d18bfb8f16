"""The entry points of the stages in `dvc.yaml`. `gametape upgrade` rewrites this directory."""

from gametape.stages.startup import initialize_process

initialize_process()

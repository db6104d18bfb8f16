"""Hashes of the stage inputs that `dvc.yaml` cannot declare."""

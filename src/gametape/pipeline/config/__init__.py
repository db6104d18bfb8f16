"""Loading, merging and validation of `params.yaml`."""

"""The entry points of the stages that `selfplay` enables."""

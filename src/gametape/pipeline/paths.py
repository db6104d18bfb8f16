"""A project's paths, relative to its root directory, where DVC runs every stage."""

from pathlib import Path

PARAMS = Path("params.yaml")
RESOLVED_PARAMS = Path("params.resolved.yaml")
PIPELINE = Path("dvc.yaml")
LOCK = Path("dvc.lock")
TEMPORARY = Path(".dvc/tmp/gametape")

OUTPUTS = Path("outputs")
INPUTS = OUTPUTS / "inputs"
LABELS = OUTPUTS / "labels.db"
CHECKPOINTS = OUTPUTS / "checkpoints"
TRAJECTORIES = OUTPUTS / "trajectories"
REWARDS = OUTPUTS / "rewards"
TOKENIZE = OUTPUTS / "tokenize"
SFT = OUTPUTS / "sft"
CRITIC = OUTPUTS / "critic"
SELFPLAY = OUTPUTS / "selfplay"
TRAIN = OUTPUTS / "train"
EXPORT = OUTPUTS / "export"
EVALUATION = OUTPUTS / "evaluation"
PROMOTION = OUTPUTS / "promotion"

# Relative to a stage's output directory.
ENDPOINT, EMBEDDINGS = "endpoint.json", "embeddings.safetensors"
EPISODES, MODEL, CURVES, FITTED = "episodes", "model", "curves", "fitted"
METRICS, SCALE, TURNS, REPORT = "metrics.json", f"{FITTED}/scale.json", "turns", "report.html"

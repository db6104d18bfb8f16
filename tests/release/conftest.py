import mlflow
import pytest

from gametape.export.training_output import save_training_output
from gametape.models.values.heads import TokenHeads
from gametape.tracking.tracker import Tracker
from tests.support import create_episode, create_guide, create_turns, perturb_parameters


@pytest.fixture
def save(tmp_path):
    """A function that saves a backbone's adapters as a training stage does."""

    def save_output(backbone, method="sft"):
        turns = create_turns([create_episode("red", "go left right")], backbone.chat)
        heads = perturb_parameters(TokenHeads(64, 8, 4, 2)).requires_grad_(False)
        guide = create_guide(backbone, heads) if method == "ilql" else None
        save_training_output(tmp_path / "trained" / method, method, backbone, turns, guide)
        return tmp_path / "trained" / method, guide

    return save_output


@pytest.fixture
def tracker(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")  # MLflow sets it; this restores it afterwards
    yield Tracker(tmp_path, "first", {})
    mlflow.set_tracking_uri(None)

"""The gate on a real registry, with real exports of a tiny model."""

import mlflow
import pytest

from gametape.envs.arena import Arena
from gametape.envs.env import Env, Step
from gametape.envs.settings import EnvSettings
from gametape.envs.task import Task
from gametape.episode import Conversation
from gametape.evaluation.settings import EvaluationSettings
from gametape.export.writer import write_export
from gametape.logs.store import save_episodes
from gametape.models.adapters.handle import POLICY
from gametape.models.settings import DecodingSettings
from gametape.release.loading import Export
from gametape.release.promotion import GateContext, run_gate
from gametape.release.registry import Registry
from gametape.rewards.labelling import Labeller
from gametape.rewards.settings import RewardSettings
from tests.support import create_episode, perturb_parameters

MESSAGES = [{"role": "user", "content": "red"}]


class RewardTableEnv(Env):
    def __init__(self, seed, reward_by_reply):
        self.messages, self.reward_by_reply, self.noise = list(MESSAGES), reward_by_reply, seed % 7

    def view(self, seat):
        return Conversation(self.messages)

    def step(self, reply):
        self.messages.append({"role": "assistant", "content": reply})
        return Step([self.reward_by_reply[reply] + self.noise], terminated=True)


@pytest.mark.parametrize("evidence", ["simulator", "offline_estimate"])
def test_champion_changes_only_if_the_gate_passes(make_backbone, save, tmp_path, tracker, evidence):
    backbone, replies = make_backbone(), {}
    reward_by_method = {"sft": 0, "fair": 1, "poor": -1, "good": 2, "unlogged": 9}
    for seed, name in enumerate(reward_by_method):
        perturb_parameters(
            backbone.adapters.unfreeze_adapter(backbone.adapters.get_handle(POLICY)), seed + 10
        )
        training_directory, _ = save(backbone, name)
        write_export(training_directory, tmp_path / name, DecodingSettings(temperature=0))
        [replies[name]] = Export(tmp_path / name).policy().reply([Conversation(MESSAGES)])
    reward_by_reply = {replies[name]: reward for name, reward in reward_by_method.items()}
    task = Task(
        EnvSettings(name=f"{__name__}:RewardTableEnv", options={"reward_by_reply": reward_by_reply})
    )
    simulator, registry = Arena(task, Labeller(RewardSettings())), Registry("gametape")

    logged_replies = [replies[name] for name in ("sft", "fair", "poor", "good")] * 350
    logs = [
        create_episode("red", reply, rewards=[reward_by_reply[reply] + i % 7], name=str(i))
        for i, reply in enumerate(logged_replies)
    ]
    save_episodes(tmp_path / "logs", (("test", logged_episode) for logged_episode in logs))

    def register_and_run_gate(
        name, arena=simulator if evidence == "simulator" else None, task="reward_table"
    ):
        with tracker.start_run("promote", {}) as run:
            version_number = registry.register_export(tmp_path / name, run.id, {"method": name})
        settings = EvaluationSettings(episodes=350)
        result = run_gate(
            registry,
            version_number,
            GateContext(task, arena, tmp_path / "sft", tmp_path / "logs", settings),
        )
        challenger = mlflow.MlflowClient().get_model_version_by_alias("gametape", "challenger")
        assert str(challenger.version) == version_number
        assert not result.promoted or challenger.tags["evidence"] == evidence
        return version_number, result.promoted, registry.get_champion()

    assert register_and_run_gate("poor") == ("1", False, None)
    assert register_and_run_gate("fair") == ("2", True, "2")
    assert register_and_run_gate("fair") == ("2", False, "2")
    assert register_and_run_gate("sft") == ("3", False, "2")
    assert register_and_run_gate("good", task="another") == ("4", False, "2")
    assert register_and_run_gate("good") == ("4", True, "4")
    assert register_and_run_gate("unlogged", arena=None) == ("5", False, "4")
    served = mlflow.pyfunc.load_model("models:/gametape@champion")
    assert served.predict({"messages": MESSAGES}) == [replies["good"]]
    assert registry.roll_back("complaints") == ("4", "2")
    assert register_and_run_gate("good") == ("4", False, "2")

"""Every method learns on every kind of model, and its export reloads in a new process."""

import json
import random
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import cache

import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from gametape import api
from gametape.api import Conversation, FitSettings, GametapeError, Step
from gametape.models.adapters.handle import POLICY, REFERENCE
from gametape.models.values.heads import HEADS_FILE
from tests.support import save_tiny_encoder

DOORS = {"red": "go left", "blue": "go right"}
CONVERSATIONS = [Conversation([{"role": "user", "content": colour}]) for colour in DOORS]


class Colours(api.Env):
    """Each colour has one correct door. The logs pick it a third of the time, so a clone errs."""

    def __init__(self, seed):
        self.messages = list(CONVERSATIONS[seed % 2].messages)

    def view(self, seat):
        return Conversation(list(self.messages))

    def step(self, reply):
        self.messages.append({"role": "assistant", "content": reply})
        return Step([float(reply == DOORS[self.messages[0]["content"]])], terminated=True)

    def logging_policy(self, seed):
        rng = random.Random(seed)
        door_weights = {"red": [1, 2], "blue": [2, 1]}
        doors = list(DOORS.values())
        return api.Script(
            lambda view: rng.choices(doors, door_weights[view.messages[0]["content"]])[0]
        )


ARENA = api.Arena(api.Task(api.EnvSettings(name=f"{__name__}:Colours", logged_episodes=300)))
LOGS = ARENA.task.logs()


def create_fit(steps, learning_rate, batch_size=32):
    return FitSettings(
        epochs=999, batch_size=batch_size, learning_rate=learning_rate, max_steps=steps
    )


BARE_CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "hidden_size": 64,
    "intermediate_size": 64,
    "initializer_range": 0.2,
    "max_position_embeddings": 64,
}
# The architecture, settings and learning rate of each kind of model.
KINDS = {
    "qlora": ("llama", {"quantization": "nf4"}, 1e-2),
    "prefix": ("gpt2", {"tuning": "prefix"}, 3e-1),
    "prompt": ("llama", {"tuning": "prompt"}, 1e-1),
    "full": ("gpt2", {"tuning": "full"}, 2e-3),
    "bare config": (None, {"tuning": "full", "config": BARE_CONFIG}, 5e-3),
    "encoder-decoder": ("t5", {}, 1e-2),
}
# The method and settings of each variant. JOINT is a placeholder for the joint phase's settings.
JOINT = object()
ONLINE = {"rounds": 8, "rollouts": 16, "critic_steps": 5, "actor_learning_rate": 5e-3}
METHODS = {
    "filtered_sft": ("filtered_sft", {}),
    "archer": ("archer", {"best_of": 4}),
    "ilql": ("ilql", {}),
    "ilql, shared trunk": ("ilql", {"trunk": "shared", "joint": JOINT}),
    "mc": ("mc", {}),
}
QLORA_ONLY_METHODS = {
    "archer, trained critic": ("archer", {"joint": JOINT}),
    "archer, frozen encoder": ("archer", {"encoder": True, "best_of": 4}),
    "archer, trained encoder": ("archer", {"encoder": True, "joint": JOINT}),
    "archer, embeddings": ("archer", {"embeddings": "tests.support:count_letters"}),
    "archer, reinforce": ("archer", {"actor_loss": "reinforce"}),
    "archer, token baseline": ("archer", {"actor_loss": "token_baseline"}),
    "archer, online": ("archer", {"actor": create_fit(0, 1), "online": ONLINE}),
    "ilql, trained critic": ("ilql", {"joint": JOINT}),
    "ilql, as trlx": (
        "ilql",
        {"trunk": "shared", "joint": JOINT, "awac": {"beta": 1, "cap": None}, "q_heads": 1}
        | {"reply_lambda": 0, "discount": "token", "polyak_rate": 0.3, "polyak_interval": 2},
    ),
}
CASES = [(kind, name) for kind in KINDS for name in METHODS] + [
    ("qlora", n) for n in QLORA_ONLY_METHODS
]


def collect_outputs(backbone, policies, values):
    """Return the observable outputs: replies, log-probabilities and advantages."""
    conversations, replies = (
        CONVERSATIONS * 2,
        [door for door in DOORS.values() for _ in CONVERSATIONS],
    )
    scores = api.Actor(backbone).score(conversations, replies).log_prob.tolist()
    if isinstance(values, api.Critic):
        scores += values.score(conversations, replies).advantage.tolist()
    return {
        "replies": {name: policy.reply(CONVERSATIONS) for name, policy in policies},
        "scores": scores,
    }


def load_export_outputs(directory):
    export = api.Export(directory)
    export.policy()
    values = export.load_critic() if export.manifest.best_of else None
    policies = ((kind, export.policy(kind)) for kind in export.manifest.policies.values())
    return collect_outputs(export.backbone, policies, values)


@pytest.fixture(scope="module")
def train_case(model_directory, tmp_path_factory):
    fp32_settings = {"quantization": "none", "precision": "fp32"}

    @cache
    def pretrain_base(architecture):
        """Virtual tokens cannot control a base model with random weights."""
        name, directory = str(model_directory(architecture)), tmp_path_factory.mktemp("base")
        backbone = api.Backbone(api.ModelSettings(name=name, tuning="full", **fp32_settings))
        api.train_sft(api.Job.of(backbone, LOGS), api.SftSettings(fit=create_fit(40, 3e-3, 300)))
        api.Actor(backbone).save(directory)
        return str(directory)

    @cache
    def create_job(kind):
        architecture, settings, learning_rate = KINDS[kind]
        name = architecture and pretrain_base(architecture)
        backbone = api.Backbone(api.ModelSettings(name=name, **fp32_settings | settings))
        job, directory = api.Job.of(backbone, LOGS, gamma=0.99), tmp_path_factory.mktemp("critic")
        api.train_sft(job, api.SftSettings(fit=create_fit(40, learning_rate, 300)))
        settings = api.CriticSettings(heads=create_fit(60, 1e-2), joint=create_fit(2, 1e-4))
        api.train_critic(job, settings).save(directory)
        return job, directory

    @cache
    def train_and_export(kind, name):
        job, critic_directory = create_job(kind)
        method, settings = (METHODS | QLORA_ONLY_METHODS)[name]
        policy_fit, heads_fit = create_fit(40, KINDS[kind][2]), create_fit(80, 1e-2)
        settings = {
            key: create_fit(8, 1e-3) if value is JOINT else value for key, value in settings.items()
        }
        if "encoder" in settings:
            settings["encoder"] = str(save_tiny_encoder(tmp_path_factory.mktemp("encoder")))
        job.backbone.adapters.copy_adapter(REFERENCE, POLICY)
        assert api.Actor(job.backbone).generate(CONVERSATIONS) == list(DOORS.values())[::-1]
        values = api.Critic.load(critic_directory, job.backbone)
        if method == "filtered_sft":
            values = api.train_filtered_sft(job, api.FilteredSftSettings(fit=policy_fit))
        elif method == "archer":
            archer = api.ArcherSettings(**{"heads": heads_fit, "actor": policy_fit} | settings)
            values = api.train_archer(
                replace(job, simulator=api.Simulator(ARENA, episodes=2)), values, archer
            )
        elif method == "ilql":
            ilql = api.IlqlSettings(heads=heads_fit, distil=policy_fit, **settings)
            values = api.train_ilql(job, ilql)
        else:
            values = api.train_mc(job, api.McSettings(heads=heads_fit, distil=policy_fit))

        directory, best_of = tmp_path_factory.mktemp("export") / method, settings.get("best_of")
        api.export_policy(directory, method, job, values, best_of=best_of)
        actor = api.Actor(job.backbone)
        policies = {"plain": actor.policy()}
        if method in ("ilql", "mc"):
            policies["guided"] = actor.policy(guide=values)
        if best_of:
            policies["best_of_n"] = api.BestOfN(
                job.backbone, actor.policy().config, values, best_of
            )
        return directory, collect_outputs(
            job.backbone, policies.items(), values if best_of else None
        )

    return train_and_export


@pytest.fixture(scope="module")
def reloaded_outputs_by_case(train_case):
    directories = [str(train_case(*case)[0]) for case in CASES]
    code = f"""import json, sys; from {__name__} import load_export_outputs
print(json.dumps([load_export_outputs(directory) for directory in sys.argv[1:]]))"""
    process = subprocess.run(
        [sys.executable, "-c", code, *directories], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return dict(zip(CASES, json.loads(process.stdout), strict=True))


@pytest.mark.parametrize(("kind", "method"), CASES)
def test_method_learns_and_its_export_reloads_with_equal_outputs_and_requires_heads(
    train_case, reloaded_outputs_by_case, tmp_path, kind, method
):
    directory, expected = train_case(kind, method)
    actual = reloaded_outputs_by_case[kind, method]
    assert actual["replies"] == expected["replies"]
    assert all(replies == list(DOORS.values()) for replies in actual["replies"].values())
    assert actual["scores"] == pytest.approx(expected["scores"], abs=1e-4)

    if method == "filtered_sft":
        return
    export = api.Export(shutil.copytree(directory, tmp_path / "export"))
    load_values = export.load_critic if "archer" in method else export.load_guide
    path = export.directory / HEADS_FILE
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    weights = {name: value for name, value in load_file(path).items() if name != "v_net.weight"}
    save_file(weights, path, metadata)
    with pytest.raises(GametapeError, match=r"(?s)cannot load .*v_net\.weight"):
        load_values()
    path.unlink()
    with pytest.raises(GametapeError, match="cannot load"):
        load_values()

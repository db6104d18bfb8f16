"""Trains every method in sequence on a tiny model. As a script, it runs on several ranks."""

import json
import os
import signal
import sys
from dataclasses import replace
from pathlib import Path

from safetensors.torch import load_file

from gametape import api, distributed
from gametape.errors import exit_on_error
from gametape.models.adapters.handle import CRITIC, POLICY
from gametape.pipeline.runtime import launcher
from gametape.training.settings import DistributedSettings
from gametape.training.stepper import Stepper
from gametape.training.zero import initialize_process_group

TASK = api.Task(api.EnvSettings(logged_episodes=60))
FIT = api.FitSettings(
    epochs=9, batch_size=12, learning_rate=1e-3, max_steps=4, checks=2, tolerance=9
)
# A batch of one turn cannot be split, so one rank gets an empty shard.
ONE_TURN_FIT = FIT.model_copy(update={"batch_size": 1, "weight_decay": 0.1})
RANDOM_INIT_CONFIG = {
    "model_type": "gpt2",
    "n_layer": 1,
    "n_embd": 16,
    "n_head": 2,
    "n_positions": 256,
}
ONLINE_SETTINGS = {"rounds": 3, "warm_up_rounds": 1, "rollouts": 4, "replayed": 4, "checks": 2}


def train_all_methods(model, output_directory, *, checkpoints=None, sampling=False):
    """`sampling` adds the methods that sample replies, whose results depend on the rank count."""
    backbone, logs = api.Backbone(api.ModelSettings(**model)), TASK.logs()
    simulator = api.Simulator(api.Arena(TASK), episodes=6)
    job = api.Job.of(backbone, logs[:50], logs[50:], simulator=simulator, checkpoints=checkpoints)
    job = replace(job, load_episodes=None)  # no test for a signal, so that every phase runs

    def save_weights(name, heads=None):
        if distributed.get_rank() == 0:
            for adapter in (POLICY, CRITIC) if heads else (POLICY,):
                backbone.adapters.save_adapter(
                    backbone.adapters.get_handle(adapter), output_directory / name / adapter
                )
            if heads:
                heads.save(output_directory / name / "heads.safetensors")

    api.train_sft(job, api.SftSettings(fit=FIT))
    save_weights("sft")
    critic = api.train_critic(job, api.CriticSettings(hidden=8, heads=FIT, joint=FIT))
    save_weights("critic", critic.heads)
    archer = {"heads": ONE_TURN_FIT, "actor": FIT, "beta": 1}
    if sampling:
        online = ONLINE_SETTINGS | {"critic_steps": 2, "actor_steps": 1}
        archer |= {"actor_loss": "token_baseline", "samples": 2, "online": online}
    save_weights("archer", api.train_archer(job, critic, api.ArcherSettings(**archer)).heads)
    phases = dict.fromkeys(("heads", "joint", "distil"), FIT)
    ilql = api.IlqlSettings(hidden=8, rank=4, guidance={"beta": 4}, other_betas=[8], **phases)
    save_weights("ilql", api.train_ilql(job, ilql).heads)
    return job.journal


def load_weights(directory):
    return {
        (path.relative_to(directory), name): tensor
        for path in sorted(directory.rglob("*.safetensors"))
        for name, tensor in load_file(path).items()
    }


def inject_before_step(call_number, action):
    """Return a `Stepper.run_step` that calls `action` before its call number `call_number`."""
    original_run_step, call_numbers = Stepper.run_step, iter(range(1, sys.maxsize))

    def run_step(self, rows):
        if next(call_numbers) == call_number:
            action()
        return original_run_step(self, rows)

    return run_step


FAILURE_ACTIONS = {
    "raise": lambda: 1 / 0,
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "terminate": lambda: os.kill(os.getpid(), signal.SIGTERM),
}


def main(distributed_settings, runs, failure=None):
    settings = DistributedSettings(**distributed_settings)
    if not launcher.is_rank():
        return launcher.launch_ranks(settings)
    with launcher.report_rank_errors():
        initialize_process_group(settings, launcher.get_rendezvous_uri())
        if failure and distributed.get_rank() == 1:
            Stepper.run_step = inject_before_step(failure["step"], FAILURE_ACTIONS[failure["kind"]])
        for run in runs:
            output_directory, checkpoints = Path(run["output_directory"]), None
            if "minutes" in run:
                checkpoints = api.Checkpoints(output_directory.parent, run["minutes"])
            train_all_methods(
                run["model"],
                output_directory,
                checkpoints=checkpoints,
                sampling=run.get("sampling"),
            )
        return distributed.exit_secondary_ranks()


if __name__ == "__main__":
    with exit_on_error():
        main(**json.loads(sys.argv[1]))

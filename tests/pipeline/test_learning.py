"""The pipeline improves on the logged policy."""

import pytest

pytestmark = pytest.mark.slow


def test_the_exported_policy_beats_the_clone_on_helpdesk(create_project):
    project = create_project()
    project.update_params(
        methods=["archer"],
        env={"logged_episodes": 4000},
        model={"lora": {"rank": 32, "alpha": 32}},  # the base model's weights are random
        critic={"joint": {"max_steps": 0}},
        archer={
            "heads": {"max_steps": 2400},
            "actor": {"learning_rate": 5e-3, "min_steps": 200, "checks": 1},
        },
        evaluation={"episodes": 500},
    )
    project.run_pipeline("evaluate")

    scores = project.read_output("evaluation/metrics.json")
    assert scores["archer"]["return"] > scores["sft"]["return"] + 0.3
    assert scores["archer"]["low"] > max(scores["sft"]["high"], scores["logs"]["high"])

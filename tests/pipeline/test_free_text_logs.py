"""The pipeline on conversations that never repeat, without a simulator."""

import json

import pytest

from tests.support import generate_free_text_logs, save_tiny_encoder

pytestmark = pytest.mark.slow
FIT = {"epochs": 12.0, "learning_rate": 1e-2, "max_steps": 100, "tolerance": 1.0}


def test_the_stages_share_the_text_critic_and_export_no_embeddings(create_project, tmp_path):
    project = create_project()
    records = [
        {"messages": e.messages, "reward": e.rewards[0]} for e in generate_free_text_logs(700)
    ]
    records[0]["reward"] = 1e6
    (project.directory / "data/logs.jsonl").write_text("\n".join(map(json.dumps, records)))
    project.update_params(
        methods=["archer", "ilql"],
        data={"path": "data/logs.jsonl"},
        env={"name": None},
        sft={"fit": FIT},
        critic={"text_encoder": str(save_tiny_encoder(tmp_path / "encoder"))},
        archer={"text_actor": FIT},
        ilql={"text_distil": FIT},
    )
    project.run_pipeline()

    assert "The actors follow the text critic" in project.last_result.stdout
    outputs = project.directory / "outputs"
    assert "Replies affect the return" in (outputs / "evaluation/report.html").read_text()
    assert project.read_output("evaluation/critic.json")["all_turns"]["explained_variance"] > 0.5
    scores = project.read_output("evaluation/metrics.json")
    assert min(scores[method]["return"] for method in ("archer", "ilql")) > 0.7
    assert [*project.directory.rglob("embeddings.*")] == [outputs / "critic/embeddings.safetensors"]

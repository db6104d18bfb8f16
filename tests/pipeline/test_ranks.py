"""DeepSpeed in a single process, and under Accelerate's launcher."""

import sys

import pytest
import torch

from tests.servers import find_free_port
from tests.training.programs import load_weights

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="DeepSpeed")]
ACCELERATE_CONFIG = """
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
deepspeed_config: {{zero_stage: 1, gradient_accumulation_steps: 4}}
mixed_precision: bf16
num_machines: 1
num_processes: 2
main_process_ip: 127.0.0.1
main_process_port: {port}
"""


def test_offloading_and_an_accelerate_config_give_the_single_process_weights(create_project):
    project = create_project()
    project.update_params(sft={"fit": {"max_steps": 4, "checks": 1, "learning_rate": 1e-3}})
    config = ACCELERATE_CONFIG.format(port=find_free_port())
    (project.directory / "accelerate.yaml").write_text(config)

    def train_clone(**distributed):
        project.update_params(distributed=distributed)
        project.run_checked("dvc", "repro", "sft")
        tags = project.get_latest_runs()["sft"].data.tags
        weights = load_weights(project.directory / "outputs/sft/model/adapter")
        return weights, (tags.get("processes"), tags.get("zero_stage"))

    expected, single_tags = train_clone(processes=1)
    offloaded, offload_tags = train_clone(offload_optimizer=True)
    launched, accelerate_tags = train_clone(accelerate_config="accelerate.yaml")
    assert (single_tags, offload_tags, accelerate_tags) == ((None, None), ("1", "2"), ("2", "1"))
    torch.testing.assert_close([offloaded, launched], [expected] * 2, rtol=0, atol=1e-4)

"""With a null `decoding.temperature`, an export selects the lowest that avoids loops."""

import json
from unittest.mock import Mock

import pytest
import torch
from transformers import AutoModelForCausalLM, GenerationConfig

from gametape.export.log_samples import compute_max_repetitions, load_prompts, save_prompts
from gametape.export.temperature import MIN_P, Trial, select_trial
from gametape.export.writer import write_export
from gametape.formats import PROMPTS_FILE
from gametape.models.generation.loops import count_repetitions
from gametape.models.generation.policy import ModelPolicy
from gametape.models.settings import DecodingSettings
from gametape.release.loading import Export
from gametape.tracking.run import Run
from tests.support import create_episode, create_model_policy, create_turns


@pytest.fixture
def mock_replies(monkeypatch):
    """A function that makes replies loop below a temperature, and returns the decoded chunks."""

    def install_mock(min_temperature):
        temperatures = []

        def generate_tokens(policy, prompts):
            temperatures.append(policy.config.temperature if policy.config.do_sample else 0)
            length = 9 if temperatures[-1] < min_temperature else 2
            return [[50] * length + [policy.backbone.chat.end_token] for _ in prompts]

        monkeypatch.setattr(ModelPolicy, "generate_tokens", generate_tokens)
        return temperatures

    return install_mock


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [([], 0), ([1, 2, 3], 0), (range(20), 1), ([7] * 6, 3), ([1, 2, 3, 4, 5] * 3, 3)],
)
def test_repetitions_are_the_count_of_the_most_frequent_ngram(tokens, expected):
    assert count_repetitions(tokens) == expected


def test_repetitive_logs_raise_the_repetition_limit(make_backbone):
    chat = make_backbone().chat
    plain, repetitive = create_episode("red " * 30, "go"), create_episode("red", "go" + " go" * 9)
    assert compute_max_repetitions(create_turns([plain], chat)) == 2
    assert compute_max_repetitions(create_turns([plain] * 9 + [repetitive], chat)) == 6
    assert compute_max_repetitions(create_turns([plain] * 999 + [repetitive], chat)) == 2


def test_held_out_prompts_are_preferred(make_backbone, tmp_path):
    train, held_out = [create_episode("red", "go")] * 300, [create_episode("no no", "go")] * 300
    turns = create_turns(train, make_backbone().chat, held_out)
    save_prompts(tmp_path, turns)
    assert load_prompts(tmp_path) == turns.get_prompts(turns.rows[turns.held_out][:256])


@pytest.mark.parametrize(
    ("temperature", "min_temperature", "expected", "expected_chunks"),
    [
        (None, 0, 0, [0]),
        (None, 0.5, 0.5, [0, 0.3, 0.5, 0.5, 0.5, 0.5]),
        (None, 2, 0, [0, 0.3, 0.5, 0.7, 1, 1.2]),
        (0, 0.5, 0, []),
        (0.2, 0.5, 0.2, []),
    ],
)
def test_the_lowest_passing_temperature_is_exported(
    make_backbone,
    save,
    tmp_path,
    mock_replies,
    temperature,
    min_temperature,
    expected,
    expected_chunks,
):
    chunks, output_directory = mock_replies(min_temperature), tmp_path / "out"
    decoding = DecodingSettings(temperature=temperature)
    metrics = write_export(save(make_backbone())[0], output_directory, decoding)
    assert (metrics["temperature"], chunks) == (expected, expected_chunks)
    config = json.loads((output_directory / "adapter/generation_config.json").read_text())
    assert config.get("temperature", 0) == expected
    assert config.get("min_p") == (MIN_P if expected and temperature is None else None)
    assert f"temperature is {expected}" in (output_directory / "adapter/README.md").read_text()
    assert not list(output_directory.rglob(PROMPTS_FILE))


@pytest.mark.parametrize(
    ("failure_counts", "expected_index"), [([30, 9, 4, 4], 2), ([5, 4, 3, 4], 0), ([3, 2], 1)]
)
def test_if_all_trials_fail_sampling_needs_a_significant_gain(failure_counts, expected_index):
    trials = [Trial(i, 64, failure_count=count) for i, count in enumerate(failure_counts)]
    assert select_trial(trials) is trials[expected_index]


@pytest.mark.parametrize(
    ("architecture", "tuning"),
    [("llama", "lora"), ("llama", "prompt"), ("llama", "full"), ("gpt2", "prefix"), ("t5", "lora")],
)
def test_selection_decodes_with_every_kind_of_model(
    make_backbone, model_directory, save, tmp_path, architecture, tuning
):
    training_output, _ = save(make_backbone(model_directory(architecture), tuning=tuning))
    assert write_export(training_output, tmp_path / "out")["replies"] >= 64


def test_a_training_output_without_prompts_is_exported_as_greedy(make_backbone, save, tmp_path):
    training_output, _ = save(make_backbone())
    (training_output / PROMPTS_FILE).unlink()
    write_export(training_output, tmp_path / "out")
    assert not Export(tmp_path / "out").policy().config.do_sample


def test_transformers_samples_the_same_distribution(make_backbone, save, tmp_path, mock_replies):
    training_output, _ = save(make_backbone(tuning="full"))
    mock_replies(0.7)
    write_export(training_output, tmp_path / "out", DecodingSettings(max_new_tokens=1))
    [prompt], directory = load_prompts(training_output), tmp_path / "out/adapter"
    output = AutoModelForCausalLM.from_pretrained(directory).generate(
        torch.tensor([prompt]),
        generation_config=GenerationConfig.from_pretrained(directory),
        output_scores=True,
        return_dict_in_generate=True,
    )
    expected = output.scores[0][0].softmax(0)
    generations = Export(tmp_path / "out").policy().decode_prompts([prompt] * 20_000)
    tokens = torch.tensor([generation.reply[0] for generation in generations])
    actual = tokens.bincount(minlength=len(expected)) / len(tokens)
    assert torch.equal(actual > 0, expected > 0)
    torch.testing.assert_close(actual, expected, atol=0.015, rtol=0)


def test_a_policy_counts_looping_replies(make_backbone):
    backbone = make_backbone()
    conversation = create_episode("red", "go").get_conversation_before(1)

    def allow_one_token(rows):
        vocabulary = torch.arange(len(backbone.chat.tokenizer))
        return (vocabulary == 50).expand(len(rows), -1)

    for max_new_tokens, expected in ((5, 0), (6, 2)):
        policy = create_model_policy(backbone, mask=allow_one_token, max_new_tokens=max_new_tokens)
        policy.reply([conversation] * 2)
        assert policy.truncation_counts["looping_replies"] == expected


def test_prompts_are_not_sent_to_mlflow(make_backbone, save):
    training_output, client = save(make_backbone())[0], Mock()
    Run(client, "run").log_directory(training_output)
    logged = {call.args[1]: call.args[2] for call in client.log_artifact.call_args_list}
    assert logged[str(training_output / "adapter/adapter_config.json")] == "sft/adapter"
    assert str(training_output / PROMPTS_FILE) not in logged

import datetime
import json
import shutil
from pathlib import Path

import pytest

from gametape.cli.main import PRESETS
from gametape.errors import GametapeError
from gametape.methods.settings import TEXT_ACTOR_FIT, ArcherSettings, CriticSettings
from gametape.pipeline.config.params import read_yaml, update_params_file
from gametape.pipeline.config.resolution import load_params, resolve_params
from gametape.pipeline.config.resolved_file import read_resolved_params, write_resolved_params
from gametape.training.settings import FitSettings

TEMPLATE = Path(__file__).parents[2] / "params.yaml"


@pytest.fixture
def load_with_overlay(tmp_path):
    def load_with_overlay(overlay):
        path = shutil.copyfile(TEMPLATE, tmp_path / "params.yaml")
        update_params_file(path, overlay)
        assert path.read_text().count("#") == TEMPLATE.read_text().count("#")
        return resolve_params(read_yaml(path))

    return load_with_overlay


def test_params_yaml_holds_only_defaults():
    assert resolve_params(read_yaml(TEMPLATE)) == resolve_params(None)


def test_params_yaml_is_short_and_has_a_comment_on_every_key():
    lines = TEMPLATE.read_text().splitlines()
    assert len(lines) <= 70
    assert all("# " in line for line in lines if line)


def test_the_defaults_differ_from_version_0_1_0_only_as_listed():
    expected = read_yaml(Path(__file__).with_name("params-0.1.0.yaml"))
    expected["rewards"]["clip_outliers"] = True
    expected["decoding"]["temperature"] = None
    expected["critic"]["text_encoder"] = "sentence-transformers/all-mpnet-base-v2"
    expected["archer"]["text_actor"] = expected["ilql"]["text_distil"] = TEXT_ACTOR_FIT.model_dump()
    assert resolve_params(None).model_dump(mode="json") == expected


def test_an_omitted_key_takes_the_default_of_its_phase():
    params = resolve_params(
        {"critic": {"heads": {"max_steps": 5}}, "archer": {"joint": {"epochs": 2}}}
    )
    assert (params.critic.heads.max_steps, params.critic.heads.weight_decay) == (5, 10)
    assert (params.archer.joint.epochs, params.archer.joint.max_steps) == (2, 0)


def test_api_settings_merge_a_mapping_and_use_an_instance_unchanged():
    assert CriticSettings(heads={"max_steps": 5}).heads.weight_decay == 10
    assert ArcherSettings(heads={"checks": 1}).heads.max_steps == 2400
    heads = FitSettings(epochs=1, batch_size=8, learning_rate=1e-3)
    assert CriticSettings(heads=heads).heads == heads
    assert resolve_params({"critic": {"heads": heads}}).critic.heads == heads


def test_lists_and_free_form_mappings_replace_the_default():
    rewards = {"components": {"cost": {"source": "turn_cost"}}}
    params = resolve_params({"rewards": rewards, "ilql": {"other_betas": [1]}})
    assert list(params.rewards.components) == ["cost"]
    assert params.ilql.other_betas == [1]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# only a comment\n",
        "sft:\n",
        "sft:\n  fit:\nenv:\n  options:\n",
        "\ufeff",
        "\ufeffseed: 0  # a comment\r\nsft:\r\n",
    ],
)
def test_an_empty_file_or_section_resolves_to_defaults_and_can_be_updated(
    tmp_path, monkeypatch, text
):
    monkeypatch.chdir(tmp_path)
    (path := Path("params.yaml")).write_bytes(text.encode())
    assert load_params() == resolve_params(None)
    overlay = {"sft": {"fit": {"checks": 2}}, "env": {"name": None}}
    update_params_file(path, overlay)
    assert load_params() == resolve_params(overlay)
    assert path.read_text().count("#") == text.count("#")


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"- seed", "expected a mapping"),
        (b"0", "expected a mapping"),
        (b"seed: [", "while parsing"),
        (b"seed: \xff", ".*can't decode"),
    ],
)
def test_a_file_that_is_not_a_yaml_mapping_is_rejected(
    tmp_path, monkeypatch, content, expected_message
):
    monkeypatch.chdir(tmp_path)
    Path("params.yaml").write_bytes(content)
    with pytest.raises(GametapeError, match=f"params.yaml: {expected_message}"):
        load_params()


def test_an_added_key_precedes_the_blank_line_after_its_section(tmp_path):
    (path := tmp_path / "params.yaml").write_text("env:\n  name: kuhn  # a\n\n# b\nseed: 1\n")
    update_params_file(path, {"env": {"log_seed": 3}})
    assert path.read_text() == "env:\n  name: kuhn  # a\n  log_seed: 3\n\n# b\nseed: 1\n"


def test_the_resolved_file_round_trips_any_keys_and_is_hashable_by_dvc(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    date = datetime.date(2024, 1, 2)
    table = {
        2: date,
        "2": "!yaml 2",
        None: float("inf"),
        True: "null",
        date: 1e-9,
        "👍": [{0.5: 1}],
    }
    Path("deepspeed.json").touch()
    params = resolve_params(
        {
            "env": {"options": {"table": table}},
            "data": {"roles": {0: "user", "bot": "assistant"}},
            "rewards": {
                "components": {"b": {"source": "logged", "clip": [0, 1]}, "a": {"source": "length"}}
            },
            "distributed": {"deepspeed_config": "deepspeed.json"},
        }
    )
    write_resolved_params(params)
    assert repr(resolve_params(read_resolved_params())) == repr(params)
    json.dumps(read_yaml(Path("params.resolved.yaml")), sort_keys=True)  # as DVC's run cache does


@pytest.mark.parametrize("preset", sorted(PRESETS.iterdir()), ids=lambda path: path.stem)
def test_presets_are_valid(load_with_overlay, preset):
    overlay = read_yaml(preset) or {}
    assert (load_with_overlay(overlay) != load_with_overlay({})) == bool(overlay)


@pytest.mark.parametrize(
    ("overlay", "expected_message"),
    [
        ({"archer": {"actor": {"epoch": 1}}}, "archer.actor.epoch: .*did you mean 'epochs'"),
        ({"critic": "large"}, "critic: expected a mapping of keys to values .it is 'large'"),
        ({"modle": {}}, "modle: .*did you mean 'model'"),
        ({"sft": {"beta": 1}}, "sft.beta: unknown setting in this section"),
        ({"methods": ["ppo"]}, "methods.0: .*'archer'.*it is 'ppo'"),
        ({"methods": ["ilql", "ilql"]}, "methods: a method is listed twice"),
        ({"ilql": {"expectile": 1.5}}, "ilql.expectile: .*less than 1"),
        ({"env": {"name": "helpdsk"}}, "env.name: use .*helpdesk"),
        ({"data": {"test_share": 0.9}}, "data: .*must be less than 1"),
        ({"env": {"log_seed": 99_999}}, "env: .*at most 50,000,000"),
        ({"model": {"name": None}}, "model: name and config are both null"),
        ({"model": {"tuning": "full"}}, "model: .*set quantization to none"),
        ({"model": {"config": {"n_layer": 2}}}, "model: config needs a model_type"),
        ({"model": {"config": {"model_type": "gpt2"}}}, "model: .*set tuning to full"),
        ({"model": {"tuning": "prefix", "activation_checkpointing": True}}, "model: activation_"),
        ({"distributed": {"zero_stage": 4}}, "distributed.zero_stage: "),
        ({"distributed": {"zero_stage": 0, "offload_optimizer": True}}, "distributed: offload_"),
        ({"distributed": {"deepspeed_config": "no.json"}}, "distributed.deepspeed_config: "),
        ({"model": {"optimizer": "muon"}, "distributed": {"processes": 2}}, "distributed.zero_st"),
        ({"data": {"fields": {"score": "x"}}}, "data.fields: 'score' is not one of messages"),
        (
            {"rewards": {"components": {"a": {"source": "field", "options": {"name": "x"}}}}},
            "rewards.components.a: a simulator's episodes have no 'x'",
        ),
        ({"simulated_users": ["endpoint"]}, "user_endpoint: url, model and persona are required"),
        ({"simulated_users": ["clone"]}, "rewards.components.outcome: .*no logged reward"),
        ({"methods": []}, "methods: .*nothing to train"),
        ({"selfplay": ["league"]}, "selfplay: .*set decoding.temperature to 1"),
        ({"selfplay": ["league"], "model": {"tuning": "prefix"}}, "selfplay: .*must be lora"),
        ({"decoding": {"stop": [""]}}, "decoding.stop.0: "),
        ({"decoding": {"allowed_tokens": []}}, "decoding.allowed_tokens: "),
        ({"ilql": {"trunk": "shared"}}, "ilql: .*set joint.max_steps above 0"),
        ({"mc": {"heads": {"max_steps": 0}}}, "mc: .*no value is learned"),
        ({"archer": {"heads": {"max_steps": 0}, "encoder": "a"}}, "archer: .*no value is learned"),
        ({"archer": {"encoder": "a", "embeddings": "a:b"}}, "archer: .*not both"),
        ({"archer": {"embeddings": "a:b", "best_of": 4}}, "archer: best_of needs an exportable"),
        (
            {"archer": {"embeddings": "a:b", "joint": {"max_steps": 9}}},
            "archer: .*cannot be trained",
        ),
        ({"archer": {"online": {"rounds": 2}}}, "archer.online: .*must exceed warm_up_rounds"),
        (
            {"archer": {"online": {"rounds": 9}}, "env": {"name": None}},
            "archer.online.rounds: online training needs a simulator",
        ),
    ],
)
def test_an_invalid_setting_is_named_by_its_key(load_with_overlay, overlay, expected_message):
    with pytest.raises(GametapeError, match=f"params.yaml: {expected_message}"):
        load_with_overlay(overlay)

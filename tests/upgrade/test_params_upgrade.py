import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from gametape.cli.main import PRESETS, main
from gametape.cli.project import params_upgrade
from gametape.cli.project.defaults import get_defaults, list_sections
from gametape.cli.project.overrides import parse_values
from gametape.cli.project.plan import UpgradePlan
from gametape.cli.project.releases import load_releases
from gametape.cli.project.template import load_params_template
from gametape.pipeline.config.params import read_yaml, update_params_file
from gametape.pipeline.config.resolution import load_params
from gametape.pipeline.paths import PARAMS
from tests.formats.released_project import commit_all

RELEASED_TEMPLATE = "\n".join(load_releases()[0].params_lines) + "\n"
SECTIONS = list_sections(get_defaults())


def upgrade_text(text):
    """Upgrade a project with this `params.yaml`, and check that only old defaults change."""
    PARAMS.write_text(text, encoding="utf-8")
    expected = repr(load_params()).replace("(temperature=0.0,", "(temperature=None,")
    main(["upgrade"])
    assert repr(load_params()) == expected
    new_text = PARAMS.read_text(encoding="utf-8")
    template_keys = parse_values(load_params_template(), SECTIONS).keys()
    assert parse_values(new_text, SECTIONS).keys() >= template_keys
    return new_text


def edit_template(replacements):
    text = RELEASED_TEMPLATE
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, new, 1)
    return text


@pytest.mark.parametrize(("old", "expected"), [("0.0", None), ("0.7", 0.7)])
def test_only_the_old_default_temperature_becomes_automatic(project, capsys, old, expected):
    upgrade_text(edit_template({"temperature: 0.0": f"temperature: {old}"}))
    assert load_params().decoding.temperature == expected
    has_notice = "decoding.temperature was 0.0 by default" in capsys.readouterr().out
    assert has_notice == (expected is None)


def test_unedited_file_becomes_the_new_template(project):
    assert upgrade_text(RELEASED_TEMPLATE) == load_params_template()


def test_only_the_users_values_and_comments_are_added_to_the_template(project):
    text = upgrade_text(PARAMS.read_text())
    template_values = parse_values(load_params_template(), SECTIONS)
    values = parse_values(text, SECTIONS)
    assert list(values.pop("rewards.components")) == ["outcome", "asking"]
    assert {key: value for key, value in values.items() if template_values.get(key) != value} == {
        "seed": 3,
        "env.logged_episodes": 400,
        "model.name": "base",
        "model.quantization": "none",
        "model.precision": "fp32",
        "sft.fit.learning_rate": 0.005,
        "critic.heads.max_steps": 200,
        "archer.best_of": 3,
        "archer.heads.max_steps": 200,
        "ilql.expectile": 0.9,
        "ilql.heads.max_steps": 200,
        "evaluation.episodes": 100,
        "evaluation.tuning_episodes": 50,
    }
    assert "\nilql:\n  # 0.97 overfitted our logs.\n  expectile: 0.9\n" in text
    assert "\n  tuning_episodes: 50  # enough for a tiny model\n" in text
    assert "before the weight" not in text and len(text.splitlines()) <= 70


@pytest.mark.parametrize("preset", sorted(PRESETS.iterdir()), ids=lambda path: path.stem)
def test_presets_keep_their_settings(project, preset):
    PARAMS.write_text(RELEASED_TEMPLATE)
    update_params_file(PARAMS, read_yaml(preset) or {})
    upgrade_text(PARAMS.read_text())


def test_comments_are_kept_wherever_they_are(project):
    replacements = {
        "# To train": "# Owner: support team\n# To train",
        "beta: 20.0  ": "beta: 20.0  # 40 was worse;",
        "hidden: 128               # width of the turn-value heads": "hidden: 128  # 256 too slow",
        "\nmc:": "\n# Not in use.\nmc:",
        "\ncheckpoints:\n  minutes: 5.0": "\ncheckpoints:  # spot instances\n  minutes: 1.0",
        "      weight: 1.0\n": "      # agreed with sales\n      weight: 2.0  # doubled\n",
    }
    text = upgrade_text(edit_template(replacements) + "# The end.\n")
    assert text.startswith("# Owner: support team\n")
    for expected in [
        "\n  # 40 was worse;              # a turn weighs exp(beta * advantage)\n  beta: 20.0 ",
        "\n# [critic.hidden] 256 too slow\n",
        "\n# [mc] Not in use.\n",
        "\ncheckpoints:  # spot instances\n  minutes: 1.0\n",
        "\n      # agreed with sales\n      weight: 2.0",
        "# doubled\n",
        "\n# The end.\n",
    ]:
        assert expected in text


@pytest.mark.parametrize(
    "text",
    [
        "archer:\n  actor: &fit {epochs: 2.0, checks: 5}\nilql:\n  distil: *fit\n",
        # The anchored value is a default in its own section, but not where it is reused.
        "sft:\n  fit: &fit\n    batch_size: 64\narcher:\n  actor:\n    <<: *fit\n    checks: 2\n",
        "sft: {fit: {learning_rate: &rate 1.0e-3}}\nilql: {heads: {learning_rate: *rate}}\n",
        "model: {max_tokens: &n 4096}\nenv: {name: 'a:B', options: {a: *n, b: [*n, {x: 1}]}}",
        'env:\n  name: a:B\n  options: &shared {text: "a\\nb # c", é: {1: yes}}\n'
        "rewards:\n  components:\n    mine: {source: 'a:b', options: *shared}\n",
        "rewards:\n  components:\n    b: &c {source: turn_cost}\n    a: {<<: *c, weight: 2}\n",
        "env: {name: null}\nrewards:\n    components:\n        stars:\n            source: field\n"
        "            options: {name: s, values: {1: -1, '1': 0, 👍: 1, skipped: null}}\n",
        "env:\n  name: a:B\n  options:\n    rubric: |\n      # Rubric\n\n      Yes.\n\nseed: 1\n",
        "env:\n  name: a:B\n  options:\n    rubric: |+\n      Be kind.\n\n\nseed: 1\n",
        "data:\n  path: >-\n    my\n    logs\n  outcomes: a, b.csv\n",
        "model:\n  name:\n  config: {model_type: gpt2,\n    n_layer: 2}\n  tuning: full\n"
        "  quantization: none\n",
        "methods:\n- mc\n- ilql  # second\ndecoding:\n  stop:\n  - '#'\n  - \"\\n\"\n",
        "user_endpoint:\n  url: http://localhost:1/v1\n  model: m\n  persona: A customer.\n",
        '{"seed": 1, "sft": {"fit": {"epochs": 2}}, "data": {"fields": {"reward": "score"}}}',
        "%YAML 1.1\n---\ndata: {redact: no}\nenv: {name: 'a:B', options: {flag: yes}}\n",
        "sft:\ncritic: {}\nseed: !!int '4'\n",
    ],
)
def test_yaml_features_keep_their_meaning(project, text):
    upgrade_text(text)


def test_changed_settings_stop_the_upgrade(project, monkeypatch):
    monkeypatch.setattr(params_upgrade, "render_params", lambda _: load_params_template())
    with pytest.raises(SystemExit, match="cannot be shortened without changing its settings"):
        main(["upgrade"])
    assert not Path(".gametape-version").exists()


def test_released_defaults_decide_what_is_removed(project):
    """A release whose defaults differ from the installed ones, and whose template is short."""
    release = replace(
        load_releases()[0],
        defaults=get_defaults() | {"archer.beta": 5.0, "ilql.rank": 4, "mc.retired": 1},
        params_lines=["archer: {beta: 5.0}", "mc: {retired: 1}"],
    )
    PARAMS.write_text("archer: {beta: 5.0}\nmc: {retired: 1}\nilql: {rank: 4}\n")
    params_upgrade.plan_params(plan := UpgradePlan(), release, [release])
    assert plan.changes[-1].text == load_params_template() + "\nilql:\n  rank: 4\n"
    assert plan.notices[:2] == [
        "archer.beta was 5.0 by default, and is now 20.0.",
        "mc.retired was 1 by default, and was removed.",
    ]


def test_uncommitted_file_is_backed_up_without_overwriting_a_backup(project):
    commit_all(project)
    shutil.copyfile(PARAMS, "params.yaml.bak")
    committed_text = PARAMS.read_text()
    upgrade_text(committed_text + "# not committed\n")
    assert Path("params.yaml.bak").read_text() == committed_text
    assert Path("params.yaml.bak2").read_text() == committed_text + "# not committed\n"

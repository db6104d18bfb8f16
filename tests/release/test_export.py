import io
import random
import re

import pytest
import torch
from safetensors.torch import load_file, save_file

from gametape.cli.main import main
from gametape.episode import Conversation
from gametape.errors import GametapeError
from gametape.export.manifest import MANIFEST
from gametape.export.verification import probe_model
from gametape.export.writer import write_export
from gametape.models.generation.policy import ModelPolicy
from gametape.models.loading.hub import ADAPTER_WEIGHTS
from gametape.models.settings import DecodingSettings
from gametape.release.loading import Export
from tests.support import CHATML, create_model_policy, generate_random_episodes

GREEDY = DecodingSettings(temperature=0)
HELLO = Conversation([{"role": "user", "content": "Hello"}])
CONVERSATIONS = [
    episode.get_conversation_before(1) for episode in generate_random_episodes(random.Random(0), 5)
]


@pytest.mark.parametrize(
    ("architecture", "template", "settings", "decoding"),
    [
        ("llama", CHATML, {"quantization": "nf4"}, {}),
        ("llama", None, {}, {"allowed_tokens": ["red", "green"], "stop": ["never"]}),
        ("gpt2", CHATML, {"tuning": "prefix"}, {}),
        ("llama", CHATML, {"tuning": "prompt"}, {}),
        ("llama", CHATML, {"tuning": "full"}, {}),
        *(("t5", None, {"tuning": tuning}, {}) for tuning in ("lora", "prefix", "prompt", "full")),
    ],
)
def test_the_model_card_code_reproduces_the_trained_reply(
    make_backbone,
    model_directory,
    save,
    tmp_path,
    monkeypatch,
    capsys,
    architecture,
    template,
    settings,
    decoding,
):
    backbone = make_backbone(model_directory(architecture, template), **settings)
    write_export(save(backbone)[0], tmp_path / "out", DecodingSettings(temperature=0, **decoding))
    # The default limit is REPLY_MARGIN times the longest logged reply, which has 4 tokens.
    [expected] = create_model_policy(backbone, max_new_tokens=5, **decoding).reply([HELLO])

    monkeypatch.chdir(tmp_path / "out/adapter")
    card = (tmp_path / "out/adapter/README.md").read_text()
    capsys.readouterr()
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], {})
    assert capsys.readouterr().out == expected + "\n"


def test_an_ilql_export_contains_the_distilled_policy_and_the_guided_clone(
    make_backbone, save, tmp_path
):
    backbone = make_backbone()
    training_output, guide = save(backbone, "ilql")
    expected = [
        create_model_policy(backbone, variant_guide, max_new_tokens=5).reply(CONVERSATIONS)
        for variant_guide in (None, guide)
    ]

    write_export(training_output, tmp_path / "out", GREEDY)
    reloaded = Export(tmp_path / "out")
    actual = [reloaded.policy(variant).reply(CONVERSATIONS) for variant in ("plain", "guided")]
    assert actual == expected
    with pytest.raises(GametapeError, match="no variant 'best_of_n'; it has plain, guided"):
        reloaded.policy("best_of_n")
    assert all(".lora_" in name for name in load_file(tmp_path / "out/adapter" / ADAPTER_WEIGHTS))
    (tmp_path / "out/heads.safetensors").unlink()
    with pytest.raises(GametapeError, match="cannot load TokenHeads"):
        reloaded.policy("guided")


def test_bf16_rounding_above_the_tolerance_is_rechecked_in_fp32(
    make_backbone, save, tmp_path, monkeypatch
):
    training_output, _ = save(make_backbone(precision="bf16"))
    offsets = {torch.bfloat16: 1, torch.float32: 0}

    def probe_with_offset(model, backbone, tokens):
        return probe_model(model, backbone, tokens) + offsets[backbone.dtype]

    monkeypatch.setattr("gametape.export.verification.probe_model", probe_with_offset)
    assert write_export(training_output, tmp_path / "out", GREEDY)["log_probs_error"] < 0.01
    offsets[torch.float32] = 0.1
    with pytest.raises(GametapeError, match="the fp32 log_probs differ"):
        write_export(training_output, tmp_path / "rejected", GREEDY)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_an_adapter_that_reloads_as_the_base_model_is_not_exported(
    make_backbone, save, tmp_path, precision
):
    training_output, _ = save(make_backbone(precision=precision))
    path = training_output / "adapter" / ADAPTER_WEIGHTS
    save_file({name: 0 * value for name, value in load_file(path).items()}, path)
    with pytest.raises(GametapeError, match="differ from the trained policy's"):
        write_export(training_output, tmp_path / "out", GREEDY)
    assert not (tmp_path / "out").exists()


def test_plain_and_guided_policies_use_the_saved_decoding_settings(make_backbone, save, tmp_path):
    backbone = make_backbone()
    training_output, guide = save(backbone, "ilql")
    decoding = DecodingSettings(
        temperature=0.7, top_k=5, max_new_tokens=9, stop=["r"], allowed_tokens=list("pqrst")
    )
    write_export(training_output, tmp_path / "out", decoding)
    for variant, variant_guide in (("plain", None), ("guided", guide)):
        policy = create_model_policy(backbone, variant_guide, **decoding.model_dump())
        expected = policy.reply(CONVERSATIONS * 4)
        assert Export(tmp_path / "out").policy(variant).reply(CONVERSATIONS * 4) == expected


def test_an_export_never_overwrites_a_directory(make_backbone, save, tmp_path):
    training_output, _ = save(make_backbone())
    with pytest.raises(GametapeError, match="already exists"):
        write_export(training_output, tmp_path, GREEDY)
    assert training_output.exists()


def test_the_error_for_an_invalid_manifest_names_the_key(make_backbone, save):
    training_output, _ = save(make_backbone())
    path = training_output / MANIFEST
    path.write_text(path.read_text().replace('"fp32"', '"fp64"'))
    with pytest.raises(GametapeError, match=r"gametape\.json: model\.precision: "):
        Export(training_output)


def test_chat_keeps_the_history_until_the_new_command(
    make_backbone, save, tmp_path, monkeypatch, capsys
):
    training_output, _ = save(make_backbone())
    write_export(training_output, tmp_path / "out", GREEDY)
    received_roles = []
    monkeypatch.setattr("sys.stdin", io.StringIO("red\nblue\n/new\nred\n"))
    original_reply = ModelPolicy.reply

    def record_roles(self, conversations):
        received_roles.append([message["role"][0] for message in conversations[0].messages])
        return original_reply(self, conversations)

    monkeypatch.setattr(ModelPolicy, "reply", record_roles)
    main(["chat", str(tmp_path / "out/adapter"), "--system", "Be brief."])
    assert received_roles == [list("su"), list("suau"), list("su")]
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] and lines[0] == lines[-1]

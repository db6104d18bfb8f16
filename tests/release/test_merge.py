import re

import pytest

from gametape.cli.main import main
from gametape.episode import Conversation
from gametape.export.writer import write_export
from gametape.models.settings import DecodingSettings
from gametape.release.loading import Export


@pytest.mark.parametrize(
    ("architecture", "quantization"),
    [("llama", "nf4"), ("gpt2", "nf4"), ("t5", "nf4"), ("llama", "none")],
)
def test_the_merged_model_card_code_reproduces_the_export_reply(
    make_backbone, model_directory, save, tmp_path, monkeypatch, capsys, architecture, quantization
):
    training_output, _ = save(
        make_backbone(model_directory(architecture), quantization=quantization)
    )
    write_export(training_output, tmp_path / "out", DecodingSettings(temperature=0))
    hello = Conversation([{"role": "user", "content": "Hello"}])
    [expected] = Export(tmp_path / "out").policy().reply([hello])
    main(["merge", str(tmp_path / "out"), str(tmp_path / "merged")])
    assert float(re.search(r"by (\S+) on average", capsys.readouterr().out)[1]) < 1e-4

    monkeypatch.chdir(tmp_path / "merged")
    assert "quantization_config" not in (tmp_path / "merged/config.json").read_text()
    card = (tmp_path / "merged/README.md").read_text()
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], {})
    assert capsys.readouterr().out == expected + "\n"


@pytest.mark.parametrize(
    ("tuning", "policy", "output_name", "message"),
    [
        ("prefix", "ilql", "merged", "only LoRA can be merged"),
        ("lora", "ilql_guided", "merged", "needs its critic"),
        ("lora", "ilql", "trained", "already exists"),
    ],
)
def test_a_rejected_merge_writes_no_files(
    make_backbone, save, tmp_path, tuning, policy, output_name, message
):
    write_export(save(make_backbone(tuning=tuning), "ilql")[0], tmp_path / "ilql")
    with pytest.raises(SystemExit, match=message):
        main(["merge", str(tmp_path / policy), str(tmp_path / output_name)])
    assert {path.name for path in tmp_path.iterdir()} == {"ilql", "trained"}

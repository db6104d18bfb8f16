"""Deal or No Deal: the tokenizer, offline training, and loading of the exported policies."""

import copy
import hashlib
import json
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from deal_or_no_deal_game import Player
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, PreTrainedTokenizerFast

from gametape import api
from gametape.export.manifest import ADAPTER, Variant
from gametape.models.adapters.handle import REFERENCE
from gametape.models.generation.policy import ModelPolicy
from gametape.tokens.templates import BYTE_TEMPLATE

SETTINGS_CLASSES = {
    "model": api.ModelSettings,
    "sft": api.SftSettings,
    "critic": api.CriticSettings,
    "archer": api.ArcherSettings,
    "ilql": api.IlqlSettings,
}
CLONE_SECTIONS = ("data", "model", "sft")


def save_tokenizer(episodes: Sequence[api.Episode], vocab_size: int, directory: Path) -> None:
    """Fit BPE within whitespace-separated words, so that a field such as `hats=2` is one token."""
    tokenizer = Tokenizer(models.BPE(unk_token="<|unknown|>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    tokenizer.decoder = decoders.Metaspace()
    special_tokens = ["<|reply|>", "<|end|>", "<|unknown|>"]
    tokenizer.train_from_iterator(
        (message["content"] for episode in episodes for message in episode.messages),
        trainers.BpeTrainer(
            vocab_size=vocab_size, special_tokens=special_tokens, show_progress=False
        ),
    )
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|end|>", chat_template=BYTE_TEMPLATE
    ).save_pretrained(directory)
    # `model.name` requires a config.json, which `model.config` then replaces.
    AutoConfig.for_model("llama").save_pretrained(directory)


@contextmanager
def record_duration(durations: dict[str, float], phase: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    durations[phase] = round(time.perf_counter() - start, 1)
    print(f"{phase}: {durations[phase]} s", file=sys.stderr)


def train_exports(
    train: Sequence[api.Episode],
    validation: Sequence[api.Episode],
    settings: Mapping[str, Any],
    *,
    methods: Sequence[str],
    seed: int,
    decoding: api.DecodingSettings,
    cache_directory: Path,
    output_directory: Path,
) -> tuple[dict[str, Path], dict[str, float]]:
    """Return the export directory of `sft` and of each method, and each phase's seconds.

    The clone is cached in `cache_directory`, keyed by `seed`, `decoding` and `CLONE_SECTIONS`.
    """
    key = [
        [settings[section] for section in CLONE_SECTIONS],
        decoding.model_dump(exclude_unset=True),
    ]
    digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:8]
    clone_directory = cache_directory.resolve() / f"seed-{seed}-{digest}"
    exports, durations = {"sft": clone_directory / "sft"}, {}
    is_cached = exports["sft"].exists()
    if is_cached and not methods:
        return exports, durations

    tokenizer_directory = clone_directory / "tokenizer"
    with record_duration(durations, "tokenize"):
        if not is_cached:
            save_tokenizer(train, settings["data"]["vocab_size"], tokenizer_directory)
        model_settings = api.ModelSettings(name=str(tokenizer_directory), **settings["model"])
        job = api.Job.of(api.Backbone(model_settings), train, validation, seed=seed)
    if is_cached:
        job.backbone.adapters.load_adapter(REFERENCE, exports["sft"] / ADAPTER)
    else:
        with record_duration(durations, "sft"):
            api.train_sft(job, api.SftSettings(**settings["sft"]))
        api.export_policy(exports["sft"], "sft", job, decoding=decoding)

    if methods:
        with record_duration(durations, "critic"):
            critic = api.train_critic(job, api.CriticSettings(**settings["critic"]))
        critic.save(output_directory / "critic")
    for method in methods:
        # A joint phase modifies the critic adapter, so each method reloads the pretrained one.
        critic = api.Critic.load(output_directory / "critic", job.backbone)
        with record_duration(durations, method):
            if method == "archer":
                archer_settings = api.ArcherSettings(**settings["archer"])
                values = api.train_archer(job, critic, archer_settings)
                best_of = archer_settings.best_of
            else:
                values, best_of = api.train_ilql(job, api.IlqlSettings(**settings["ilql"])), None
        exports[method] = output_directory / method
        api.export_policy(exports[method], method, job, values, decoding=decoding, best_of=best_of)
    return exports, durations


def load_player(export: api.Export, variant: Variant, seed: int) -> Player:
    """Sample utterances with `variant`, and decode the share greedily from its proposal adapter.

    The logs contain no rejected share, so a critic would prefer a larger share than was agreed.
    """
    policy = export.policy(variant, seed=seed)
    sampler = policy.sampler if isinstance(policy, api.BestOfN) else policy
    greedy_config = copy.copy(sampler.config)
    greedy_config.do_sample = False
    return Player(policy, ModelPolicy(export.backbone, greedy_config, adapter=sampler.adapter))

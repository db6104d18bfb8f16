"""The `tokenize` stage: converts the labelled episodes to a table of turns. It loads no weights."""

from gametape.logs.store import load_splits
from gametape.models.loading.hub import pin_revision
from gametape.models.loading.tokenizer import load_chat_format
from gametape.models.settings import ModelSettings
from gametape.pipeline import paths
from gametape.pipeline.config.params import validate_settings
from gametape.pipeline.runtime.stage_context import open_stage
from gametape.tokens.store import save_turns
from gametape.tokens.tokenization import tokenize_episodes

# The keys of `model` that determine the tokens. Virtual tokens use part of the context window.
_MODEL_KEYS = ("name", "revision", "config", "max_tokens", "tuning", "virtual_tokens")


def run_stage() -> None:
    with open_stage("tokenize") as stage:
        model = {key: stage.read_section(f"model.{key}", object) for key in _MODEL_KEYS}
        # Quantisation does not affect tokens, and `none` is valid with every `tuning`.
        settings = validate_settings(model | {"quantization": "none"}, ModelSettings, "model")
        chat, _ = load_chat_format(pin_revision(settings))

        turns = tokenize_episodes(load_splits(paths.REWARDS / paths.EPISODES), chat, paths.OUTPUTS)

        save_turns(paths.TOKENIZE / paths.TURNS, turns)
        stage.recorder.record_metrics(
            "data", {"turns": len(turns), "tree_nodes": len(turns.tree), **turns.truncation_counts}
        )
        stage.report_metrics(paths.TOKENIZE)

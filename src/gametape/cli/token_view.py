"""Prints episodes as the token sequences that the model is trained on."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from gametape.arrays import Ints
from gametape.cli.project.detection import load_params_or_defaults
from gametape.episode import Episode, Splits
from gametape.models.loading.hub import pin_revision
from gametape.models.loading.tokenizer import load_chat_format
from gametape.tokens.chat import DECODER_START, ChatFormat
from gametape.tokens.tokenization import tokenize_episodes
from gametape.tokens.tree import get_common_prefix_length


def print_tokens(episodes: Sequence[Episode], model_name: str | None) -> None:
    """Print each turn's new context, trained tokens and reward.

    `model_name` replaces the project's model, whose other settings still apply.
    """
    settings = load_params_or_defaults().model
    if model_name:
        settings = settings.model_copy(
            update={"name": model_name, "revision": None, "config": None}
        )
    chat, _ = load_chat_format(pin_revision(settings))
    console = Console(highlight=False)

    for episode in episodes:
        turns = tokenize_episodes(Splits([episode], []), chat)
        console.rule(Text(f"episode {episode.id!r}"))
        sequences = turns.tree.get_sequences(turns.last)
        prompt_lengths = turns.tree.get_depths(turns.state) + 1
        previous_sequence = turns.last[:0]
        for sequence, prompt_length, reward in zip(
            sequences, prompt_lengths, turns.reward, strict=True
        ):
            prompt, reply = sequence[:prompt_length], sequence[prompt_length:]
            context = prompt[get_common_prefix_length(previous_sequence, prompt) :]
            console.print("context", _format_tokens(chat, context), style="dim")
            console.print("trained", _format_tokens(chat, reply), style="green")
            console.print(f"reward  {'unlabelled' if episode.rewards is None else f'{reward:g}'}")
            previous_sequence = sequence
        for name, count in turns.truncation_counts.items():
            if count:
                console.print(f"{name.replace('_', ' ')}: {count}")


def _format_tokens(chat: ChatFormat, token_ids: Ints) -> Text:
    token_ids = token_ids[token_ids != DECODER_START]
    texts = (chat.tokenizer.decode([token_id]) for token_id in token_ids.tolist())
    # `repr` escapes control characters in the logs, which the terminal would interpret.
    return Text("|".join(repr(text)[1:-1] for text in texts))

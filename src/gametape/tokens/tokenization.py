"""Tokenises episodes into a table of turns."""

import hashlib
import json
import tempfile
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import IO

import numpy as np

from gametape.episode import Conversation, Episode, Message, Splits
from gametape.errors import GametapeError
from gametape.progress import create_progress_bar
from gametape.tokens.chat import ChatFormat
from gametape.tokens.tree import PrefixTree, Tokens, get_common_prefix_length
from gametape.tokens.turns import TERMINAL, Turns

# Distinct episodes are cached, so that their duplicates are not tokenised again.
MAX_CACHED_EPISODES = 20_000


def tokenize_episodes(
    splits: Splits, chat: ChatFormat, temporary_directory: Path | None = None
) -> Turns:
    """Tokenise the training and validation splits in one pass.

    The tokens are memory-mapped from unnamed files in `temporary_directory`, which defaults to
    that of the system.
    """
    rows, rewards = array("q"), array("d")
    episodes = chain(((e, False) for e in splits.train), ((e, True) for e in splits.validation))
    with (
        tempfile.TemporaryFile(dir=temporary_directory) as file,
        create_progress_bar("tokenising", None, "episode") as progress_bar,
    ):
        writer = _SequenceWriter(chat, file)
        for episode_index, (episode, is_held_out) in enumerate(episodes):
            spans = [*writer.add_episode(episode), _Span(TERMINAL, 0, 0)]
            turn_count = len(episode.turns)
            if episode.rewards is not None and len(episode.rewards) != turn_count:
                raise GametapeError(
                    f"episode {episode.id}: `rewards` has {len(episode.rewards)} values for "
                    f"{turn_count} assistant messages"
                )
            for span, next_span in pairwise(spans[: turn_count + 1]):
                ends = (span.prompt_end, span.reply_end, next_span.prompt_end)
                rows.extend((episode_index, is_held_out, span.sequence, next_span.sequence, *ends))
            rewards.extend([np.nan] * turn_count if episode.rewards is None else episode.rewards)
            progress_bar.update()
        offsets = np.asarray(writer.offsets)
        tree, last_nodes = PrefixTree.from_concatenated(
            _map_file(file, offsets[-1]),
            offsets,
            lambda size: _allocate_on_disk(size, temporary_directory),
        )

    columns = np.asarray(rows).reshape(-1, 7).T
    episode_indices, held_out, sequences, next_sequences = columns[:4]
    prompt_ends, reply_ends, next_prompt_ends = columns[4:]
    next_state, continues = np.full_like(next_sequences, TERMINAL), next_sequences != TERMINAL
    next_state[continues] = tree.get_ancestors(
        last_nodes[next_sequences[continues]], next_prompt_ends[continues] - 1
    )
    return Turns(
        tree,
        episode=episode_indices.copy(),
        state=tree.get_ancestors(last_nodes[sequences], prompt_ends - 1),
        last=tree.get_ancestors(last_nodes[sequences], reply_ends - 1),
        next_state=next_state,
        reward=np.asarray(rewards),
        held_out=held_out > 0,
        truncation_counts=dict(writer.truncation_counts),
    )


def tokenize_replies(
    conversations: Sequence[Conversation], replies: Sequence[str | Message], chat: ChatFormat
) -> Turns:
    """Return one turn for each conversation and its reply."""
    if len(conversations) != len(replies):
        raise GametapeError(
            f"`replies` has {len(replies)} items and `conversations` has {len(conversations)}; "
            "pass one reply per conversation"
        )
    prompts = [chat.encode_prompt(conversation) for conversation in conversations]
    messages = ({"role": "assistant", "content": r} if isinstance(r, str) else r for r in replies)
    reply_tokens = [
        chat.encode_reply(prompt, message)[: chat.max_tokens - len(prompt.tokens)]
        for prompt, message in zip(prompts, messages, strict=True)
    ]
    return Turns.from_replies([prompt.tokens for prompt in prompts], reply_tokens)


@dataclass(frozen=True)
class _Span:
    """A prompt and its reply, as a prefix of the stored sequence with index `sequence`."""

    sequence: int
    prompt_end: int
    reply_end: int


class _SequenceWriter:
    """Writes the token sequences of episodes to a file, omitting any that the next turn extends."""

    def __init__(self, chat: ChatFormat, file: IO[bytes]) -> None:
        self._chat, self._file = chat, file
        self.offsets = array("q", [0])
        """Sequence i spans the tokens `offsets[i]` to `offsets[i + 1]` of the file."""
        self.truncation_counts = Counter(shortened_prompts=0, cut_replies=0, unshown_tool_lists=0)
        self._cache: dict[bytes, tuple[list[_Span], Counter[str]]] = {}

    def add_episode(self, episode: Episode) -> list[_Span]:
        """Return a span per turn. A truncated episode's final state adds one without a reply."""
        content = json.dumps([episode.messages, episode.tools, episode.truncated])
        key = hashlib.sha256(content.encode()).digest()
        if key not in self._cache:
            if len(self._cache) == MAX_CACHED_EPISODES:
                self._cache.clear()
            try:
                self._cache[key] = self._tokenize_episode(episode)
            except GametapeError as error:
                raise GametapeError(f"episode {episode.id}: {error}") from error
        spans, counts = self._cache[key]
        self.truncation_counts.update(counts)
        return spans

    def _tokenize_episode(self, episode: Episode) -> tuple[list[_Span], Counter[str]]:
        chat, messages = self._chat, episode.messages
        spans: list[_Span] = []
        drops_tools = bool(episode.tools) and not chat.template.renders_tools
        counts = Counter(unshown_tool_lists=int(drops_tools))
        pending = np.empty(0, np.int32)
        for index in episode.turns + [len(messages)] * episode.truncated:
            prompt = chat.encode_prompt(episode.get_conversation_before(index))
            reply = chat.encode_reply(prompt, messages[index]) if index < len(messages) else []
            tokens = np.array((prompt.tokens + reply)[: chat.max_tokens], np.int32)
            counts["shortened_prompts"] += prompt.shortened
            counts["cut_replies"] += len(tokens) < len(prompt.tokens) + len(reply)
            if get_common_prefix_length(pending, tokens) < len(pending):
                self._write_sequence(pending)
            spans.append(_Span(len(self.offsets) - 1, len(prompt.tokens), len(tokens)))
            pending = tokens
        if spans:
            self._write_sequence(pending)
        return spans, counts

    def _write_sequence(self, sequence: Tokens) -> None:
        self._file.write(sequence.data)
        self.offsets.append(self.offsets[-1] + len(sequence))


def _allocate_on_disk(size: int, directory: Path | None) -> Tokens:
    with tempfile.TemporaryFile(dir=directory) as file:
        # With a sparse file, a full disk would cause SIGBUS on a later write instead of OSError.
        for start in range(0, size, 2**20):
            file.write(np.zeros(min(2**20, size - start), np.int32).data)
        return _map_file(file, size)


def _map_file(file: IO[bytes], size: int) -> Tokens:
    """Return a memory map of `size` tokens, which remains valid after `file` is closed."""
    file.flush()
    return np.asarray(np.memmap(file, np.int32, shape=size)) if size else np.empty(0, np.int32)

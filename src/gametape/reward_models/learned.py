"""A reward model learned from the rated or paired episodes, to label the others."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from transformers import AutoModel

from gametape.arrays import Floats
from gametape.episode import Episode
from gametape.errors import GametapeError
from gametape.logs.splits import sample_by_group
from gametape.reward_models.encoders import TextModel
from gametape.reward_models.ridge import FOLDS, Ridge
from gametape.rewards import rules
from gametape.rewards.cache import LabelCache, ResultBatches
from gametape.rewards.scorer import ModelReward
from gametape.rewards.settings import LearnedOptions
from gametape.rewards.transcripts import format_message, format_transcript

MAX_EXAMPLES, MIN_GROUP_COUNT = 50_000, 4 * FOLDS
# Below this, the predicted labels are noise that training would fit.
MIN_EXPLAINED_VARIANCE = 0.02
EMBEDDING_BATCH_SIZE = 512


class Learned(ModelReward):
    """A linear model on embeddings of the conversation, its replies and its last two messages."""

    def __init__(self, options: LearnedOptions, cache: LabelCache) -> None:
        super().__init__(cache)
        self._options, self._model = options, TextModel(options, AutoModel)
        self._fitted: dict[str, Floats] = {}

    def get_logged_scores(self, episode: Episode) -> rules.Scores:
        field = self._options.field
        return rules.score_field(episode, field) if field else episode.rewards

    def is_model_labelled(self, episode: Episode) -> bool:
        return self.get_logged_scores(episode) is None

    def __call__(self, episodes: Sequence[Episode]) -> list[rules.Scores]:
        scores = [self.get_logged_scores(episode) for episode in episodes]
        if not (unrated := [i for i, logged in enumerate(scores) if logged is None]):
            return scores
        if not (fitted := self._fitted):
            raise GametapeError("the reward model has not been learned yet")
        features = self._compute_features([episodes[i] for i in unrated]) - fitted["centre"]
        returns = (fitted["mean"] + features @ fitted["weights"]).clip(*fitted["range"])
        for i, total in zip(unrated, returns.tolist(), strict=True):
            scores[i] = [0.0] * (len(episodes[i].turns) - 1) + [total]
        return scores

    def fit_model(self, train: Iterable[Episode], file: Path | None) -> None:
        rated = (episode for episode in train if not self.is_model_labelled(episode))
        episodes = sample_by_group(rated, MAX_EXAMPLES, "learned")
        groups = np.unique([episode.group for episode in episodes], return_inverse=True)[1]
        y = np.array([sum(self.get_logged_scores(episode) or ()) for episode in episodes])
        if len(set(groups)) < MIN_GROUP_COUNT or np.ptp(y) == 0:
            raise GametapeError(
                f"a reward model needs {MIN_GROUP_COUNT} rated groups of training episodes, "
                "not all "
                f"rated equally; there are {len(set(groups))}"
            )
        x = self._compute_features(episodes)
        # A preference is informative only about the difference between its two episodes.
        pairs = np.unique([episode.pair or "" for episode in episodes], return_inverse=True)[1]
        ridge = Ridge.fit_cross_validated(
            _subtract_group_means(x, pairs), _subtract_group_means(y[:, None], pairs)[:, 0], groups
        )
        if not ridge.explained_variance >= MIN_EXPLAINED_VARIANCE:
            raise GametapeError(
                f"the reward model explains {max(ridge.explained_variance, 0):.1%} of the held-out "
                "variance, so its labels would be noise. Rate more episodes, "
                "or change options.model"
            )
        self.metrics.update({"examples": len(y), "held_out_r2": ridge.explained_variance})
        self._fitted = {
            "weights": ridge.weights,
            "centre": x.mean(0),
            "mean": y.mean(),
            "range": np.array([y.min(), y.max()]),
        }
        if file:
            file.parent.mkdir(parents=True, exist_ok=True)
            np.savez(file, allow_pickle=False, **self._fitted)

    def load_model(self, file: Path) -> None:
        with np.load(file) as stored:
            self._fitted = dict(stored)

    def _compute_features(self, episodes: Sequence[Episode]) -> Floats:
        parts = []
        for start in range(0, len(episodes), EMBEDDING_BATCH_SIZE):
            batch = episodes[start : start + EMBEDDING_BATCH_SIZE]
            texts = [text for episode in batch for text in _extract_texts(episode)]
            vectors = self.cache.get_or_compute(
                [self._model.name, self._model.version], texts, self._embed_texts
            )
            parts.append(np.reshape(vectors, (len(batch), -1)))
        return np.concatenate(parts)

    def _embed_texts(self, texts: list[str]) -> ResultBatches:
        """Mean-pool the hidden states of each text. A long text is split into windows."""
        tokenizer = self._model.tokenizer
        windows = tokenizer(
            texts,
            truncation=True,
            max_length=self._model.max_tokens,
            return_overflowing_tokens=True,
        )
        text_indices = np.array(windows["overflow_to_sample_mapping"])
        rows = [row or [tokenizer.eos_token_id] for row in windows["input_ids"]]
        sums = np.zeros((len(texts), self._model.config.hidden_size))
        for indices, output, mask in self._model.run_batches(rows):
            totals = (output.last_hidden_state.float() * mask[..., None]).sum(1)
            np.add.at(sums, text_indices[indices], totals.cpu().numpy())
        means = sums / np.bincount(text_indices, [len(row) for row in rows])[:, None]
        yield list(enumerate(means.round(4).tolist()))


def _extract_texts(episode: Episode) -> tuple[str, str, str]:
    messages = [message for message in episode.messages if message["role"] != "system"]
    replies = "\n".join(format_message(episode.messages[i]) for i in episode.turns)
    return format_transcript(messages), replies, format_transcript(messages[-2:])


def _subtract_group_means(values: Floats, groups: np.ndarray) -> Floats:
    sums = np.zeros((groups.max() + 1, values.shape[1]))
    np.add.at(sums, groups, values)
    return values - (sums / np.bincount(groups)[:, None])[groups]

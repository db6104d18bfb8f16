"""The text critic's values of the logged replies, in each other's states."""

import math

import numpy as np

from gametape import distributed
from gametape.arrays import Floats, Floats32, Ints
from gametape.episode import Message
from gametape.methods.job import Job
from gametape.methods.text_turns import TextTurns
from gametape.models.text_critic import TextCritic
from gametape.text_critic.candidates import BEST_FRACTION, embed_states, find_candidates
from gametape.text_critic.sentences import TurnSentences
from gametape.text_critic.stock_replies import StockReplies

# The number of similar states whose replies give a state's V, and that support other replies in it.
NEAR_CANDIDATES, SUPPORT_CANDIDATES = 48, 384
BATCH_SIZE = 2048
# A reply is scripted if each of its sentences is logged this often.
MIN_SENTENCE_COUNT = 5
MIN_STOCK_COUNT = 3
# A stock reply must be at least this frequent in similar states, relative to all states.
MIN_RELATIVE_FREQUENCY = 1 / 3
# It is among the best if it loses at most this fraction of what the mean candidate loses.
MAX_RELATIVE_REGRET = 0.15


class ReplyValues:
    """Rows are indices into `turns`. Values are in standard deviations of the return."""

    def __init__(self, job: Job, critic: TextCritic) -> None:
        text_turns = TextTurns.from_job(job)
        self.turns, self._scale = job.turns[text_turns.rows], job.scale
        self._rng = np.random.default_rng(job.seed)
        positions = [(episode, i) for episode in text_turns.episodes for i in episode.turns]
        self.conversations = [episode.get_conversation_before(i) for episode, i in positions]
        self.replies = [episode.messages[i] for episode, i in positions]
        sentences = TurnSentences.from_episodes(text_turns.episodes)
        self.templates = distributed.compute_on_main_rank(
            lambda: critic.create_templates(sentences)
        )
        self._ranker = critic.values.create_ranker(self.templates)
        dictionary = critic.values.dictionary
        self._states = distributed.compute_on_main_rank(
            lambda: embed_states(self._ranker.counts, len(dictionary.reply_units.centroids))
        )
        copied_words = set(dictionary.copied_words.tolist())
        self._stock = StockReplies(self.conversations, self.replies, copied_words)

    def score_candidates(self, rows: Ints, count: int) -> tuple[Ints, Floats32]:
        """Return candidates for each state, of which its own reply is the first, and advantages.

        V is the mean of the best candidates. Advantages above it are set to 0, because the
        differences among the best replies are mostly estimation error.
        """
        candidates = np.column_stack([rows, find_candidates(self._states, count, self._rng, rows)])
        batches = np.split(np.arange(len(rows)), range(BATCH_SIZE, len(rows), BATCH_SIZE))
        q = np.concatenate([self._ranker.score_replies(rows[i], candidates[i]) for i in batches])
        v = np.sort(q, 1)[:, -math.ceil(BEST_FRACTION * q.shape[1]) :].mean(1, keepdims=True)
        return candidates, (q - v).clip(max=0) / self._scale

    def compute_weights(self, rows: Ints, beta: float) -> Floats:
        """Return exp(`beta` * advantage) of each turn's own reply, over its state's mean of it.

        Each state then has the same expected weight, however rarely its best reply was logged.
        """
        advantages = self.score_candidates(rows, NEAR_CANDIDATES)[1].astype(np.float64)
        weights = np.exp(beta * (advantages - advantages.max(1, keepdims=True)))
        return weights[:, 0] / weights.mean(1)

    def select_stock_replies(self, rows: Ints) -> dict[int, tuple[int, Message]]:
        """Return, by row, the template and text of the most frequent of the best stock replies.

        Only a turn whose own reply is scripted gets one. Any other reply may depend on its
        conversation in ways that the critic cannot see.
        """
        stock, selection = self._stock, dict[int, tuple[int, Message]]()
        reply_templates = self.templates.turns.fields["reply"] @ self.templates.of_sentence
        is_rare = reply_templates.sum(0) < MIN_SENTENCE_COUNT
        rows = rows[(reply_templates @ is_rare)[rows] == 0]
        rows = rows[[bool(stock.fill_template(stock.template_ids[row], row)) for row in rows]]
        if not len(rows):
            return selection
        for row, candidates, advantages in zip(
            rows.tolist(), *self.score_candidates(rows, SUPPORT_CANDIDATES), strict=True
        ):
            ids, first, local_counts = np.unique(
                stock.template_ids[candidates], return_index=True, return_counts=True
            )
            counts = stock.counts[ids]
            is_eligible = (
                (counts >= MIN_STOCK_COUNT)
                & (
                    local_counts / len(candidates)
                    >= MIN_RELATIVE_FREQUENCY * counts / len(self.turns)
                )
                & (advantages[first] >= MAX_RELATIVE_REGRET * advantages.mean())
            )
            for template_id in ids[is_eligible][np.argsort(-counts[is_eligible], kind="stable")]:
                if reply := stock.fill_template(template_id, row):
                    selection[row] = int(template_id), reply
                    break
        return selection

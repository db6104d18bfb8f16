"""Describes each turn by counts of units: clusters of similar sentences, and single words."""

from collections.abc import Callable, Set
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy import sparse

from gametape.arrays import Floats32, Ints
from gametape.text_critic.sentences import TurnSentences, create_incidence_matrix
from gametape.text_critic.slots import WORD, find_slot_words, hash_word, is_identifier, mask_slots

MAX_CLUSTERS, MAX_WORDS = 256, 160
# A word is a unit if the clusters leave this much of its variance unexplained, in occurrences.
MIN_WORD_VARIANCE = 10
# Words in more of the sentences are mostly function words, and slow the sampler down.
MAX_WORD_FREQUENCY = 0.2
# A sentence that matches no cluster is split between the nearest ones, at this temperature per
# unit of cosine distance.
ASSIGNMENT_TEMPERATURE = 0.1
DEPTH_THRESHOLDS = (0, 1, 2, 4)

Embed = Callable[[list[str]], Floats32]
"""Returns one vector of norm 1 per text."""


@dataclass(frozen=True)
class Templates:
    """The sentences of some turns, with their slots masked."""

    turns: TurnSentences
    embeddings: Floats32
    """Of each distinct template."""
    of_sentence: sparse.csr_array
    """[sentences, templates]"""
    words: list[str]
    words_of_sentence: sparse.csr_array
    """[sentences, words]"""

    @classmethod
    def from_turns(cls, turns: TurnSentences, slot_words: Set[int], embed: Embed) -> Self:
        template_ids: dict[str, int] = {}
        word_ids: dict[str, int] = {}
        template_rows, word_rows = [], []
        for sentence in turns.sentences:
            template = mask_slots(sentence, slot_words)
            template_rows.append([template_ids.setdefault(template, len(template_ids))])
            words = dict.fromkeys(WORD.findall(sentence.lower()))
            word_rows.append([word_ids.setdefault(word, len(word_ids)) for word in words])
        return cls(
            turns,
            embed(list(template_ids)),
            create_incidence_matrix(template_rows, len(template_ids)),
            list(word_ids),
            create_incidence_matrix(word_rows, len(word_ids)),
        )

    def get_words(self, field: str) -> sparse.csr_array:
        """Return a matrix [turns, words] that is 1 where `field` has the word."""
        return (self.turns.fields[field] @ self.words_of_sentence).minimum(1)


@dataclass(frozen=True)
class Units:
    """The units of one speaker: first its clusters, then its words."""

    mean: Floats32
    centroids: Floats32
    word_hashes: Ints
    word_vectors: Floats32

    @classmethod
    def from_templates(cls, templates: Templates, field: str, embed: Embed, seed: int) -> Self:
        sentence_counts = templates.turns.fields[field].sum(0)
        counts = sentence_counts @ templates.of_sentence
        used = templates.embeddings[counts > 0]
        mean = used.sum(0) / max(len(used), 1)
        centroids = _center_vectors(used, mean)
        if len(centroids) > MAX_CLUSTERS:
            from sklearn.cluster import KMeans  # takes a second, which most stages need not spend

            k_means = KMeans(MAX_CLUSTERS, n_init=1, max_iter=20, random_state=seed % 2**32)
            k_means.fit(centroids, sample_weight=counts[counts > 0])
            centroids = _center_vectors(k_means.cluster_centers_, 0 * mean)
        units = cls(mean, centroids, np.empty(0, np.int64), centroids[:0])
        membership = units.encode_sentences(templates).multiply(sentence_counts[:, None]).T
        word_counts = sparse.csr_array(membership @ templates.words_of_sentence)
        explained = (1 / membership.sum(1).clip(min=1)) @ word_counts.power(2)
        variance = word_counts.sum(0) - explained
        variance[word_counts.sum(0) > MAX_WORD_FREQUENCY * sentence_counts.sum()] = 0
        indices = np.argsort(-variance, kind="stable")[:MAX_WORDS]
        words = [templates.words[i] for i in indices if variance[i] >= MIN_WORD_VARIANCE]
        hashes = np.array([hash_word(word) for word in words], np.int64)
        vectors = embed(words)
        return cls(
            mean, centroids, hashes, _center_vectors(vectors, vectors.sum(0) / len(words or [0]))
        )

    def encode_sentences(self, templates: Templates, *, soft: bool = False) -> sparse.csr_array:
        """Return a matrix [sentences, units]. Unless `soft`, a sentence is in one cluster."""
        similarity = _center_vectors(templates.embeddings, self.mean) @ self.centroids.T
        highest = similarity.max(1, keepdims=True, initial=-1)
        weights = np.exp((similarity - highest) / (ASSIGNMENT_TEMPERATURE * (1 - highest) + 1e-3))
        weights[weights < (0.05 if soft else 1)] = 0
        clusters = sparse.csr_array(weights / weights.sum(1, keepdims=True))
        unit_ids = {word: index for index, word in enumerate(self.word_hashes.tolist())}
        hashes = map(hash_word, templates.words)
        words = create_incidence_matrix(
            [[unit_ids[word]] if word in unit_ids else [] for word in hashes], len(unit_ids)
        )
        blocks = [templates.of_sentence @ clusters, templates.words_of_sentence @ words]
        return sparse.hstack(blocks, format="csr")

    def compute_similarity(self) -> Floats32:
        """Return the cosine similarity of the units. That of a cluster and a word is -1."""
        cluster_count = len(self.centroids)
        vectors = np.vstack([self.centroids, self.word_vectors])
        similarity = vectors @ vectors.T
        similarity[:cluster_count, cluster_count:] = similarity[cluster_count:, :cluster_count] = -1
        return similarity


@dataclass(frozen=True)
class UnitCounts:
    """One row per turn, and one column per unit of the field's speaker."""

    observation: sparse.csr_array
    context: sparse.csr_array
    previous_reply: sparse.csr_array
    earlier_replies: sparse.csr_array
    reply: sparse.csr_array
    depth: Floats32
    """Whether the turn's index reaches each of DEPTH_THRESHOLDS. The first column is constant."""

    def __len__(self) -> int:
        return len(self.depth)

    def __getitem__(self, rows: Ints) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))


@dataclass(frozen=True)
class UnitDictionary:
    """The assistant has one more unit, for a slot word that it normally copies but did not."""

    slot_words: Ints
    copied_words: Ints
    """The slot words that replies normally copy from the context."""
    context_units: Units
    reply_units: Units

    @classmethod
    def from_turns(cls, turns: TurnSentences, embed: Embed, seed: int) -> tuple[Self, Templates]:
        slot_words = find_slot_words(turns.sentences)
        templates = Templates.from_turns(turns, slot_words, embed)
        reply_words = templates.get_words("reply")
        copy_counts = reply_words.multiply(templates.get_words("context")).sum(0)
        is_copied = 2 * copy_counts > reply_words.sum(0)
        copied_words = slot_words & {
            hash_word(templates.words[i]) for i in np.flatnonzero(is_copied)
        }
        dictionary = cls(
            np.array(sorted(slot_words), np.int64),
            np.array(sorted(copied_words), np.int64),
            Units.from_templates(templates, "context", embed, seed),
            Units.from_templates(templates, "reply", embed, seed),
        )
        return dictionary, templates

    def create_templates(self, turns: TurnSentences, embed: Embed) -> Templates:
        return Templates.from_turns(turns, set(self.slot_words.tolist()), embed)

    def count_units(self, templates: Templates, *, soft: bool = False) -> UnitCounts:
        turn_fields = templates.turns.fields
        context = self.context_units.encode_sentences(templates, soft=soft)
        reply = self.reply_units.encode_sentences(templates, soft=soft)

        def count_field(field: str, units: sparse.csr_array) -> sparse.csr_array:
            return sparse.csr_array(turn_fields[field] @ units, dtype=np.float32).minimum(1)

        def count_replies(field: str, is_ungrounded: np.ndarray) -> sparse.csr_array:
            flag = sparse.csr_array(is_ungrounded[:, None].astype(np.float32))
            return sparse.hstack([count_field(field, reply), flag], format="csr")

        no_flags = np.zeros(len(templates.turns), bool)
        return UnitCounts(
            observation=count_field("observation", context),
            context=count_field("context", context),
            previous_reply=count_replies("previous_reply", no_flags),
            earlier_replies=count_replies("earlier_replies", no_flags),
            reply=count_replies("reply", self._find_ungrounded_replies(templates)),
            depth=(templates.turns.depth[:, None] >= DEPTH_THRESHOLDS).astype(np.float32),
        )

    def compute_similarities(self) -> tuple[Floats32, Floats32]:
        """Return the similarity matrices of the context's units and of the reply's units."""
        reply = np.pad(self.reply_units.compute_similarity(), (0, 1), constant_values=-1)
        reply[-1, -1] = 1
        return self.context_units.compute_similarity(), reply

    def _find_ungrounded_replies(self, templates: Templates) -> np.ndarray:
        copied_words = set(self.copied_words.tolist())
        is_copied = [is_identifier(w) or hash_word(w) in copied_words for w in templates.words]
        reply_words = templates.get_words("reply")
        new_words = reply_words - reply_words.multiply(templates.get_words("context"))
        return new_words @ np.array(is_copied, np.float32) > 0


def _center_vectors(vectors: Floats32, mean: Floats32) -> Floats32:
    """Subtract `mean`, which is mostly the logs' common topic, and normalise."""
    centered = vectors - mean
    return centered / np.linalg.norm(centered, axis=1, keepdims=True).clip(min=1e-6)

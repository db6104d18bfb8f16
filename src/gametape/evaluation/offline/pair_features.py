"""The offline evaluator's features of a state and a reply: four vectors from the clone."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from gametape.arrays import Ints
from gametape.models.adapters.handle import REFERENCE
from gametape.models.backbone import Backbone
from gametape.models.values.features import LiveFeatures
from gametape.progress import create_progress_bar
from gametape.tokens.chat import DECODER_START
from gametape.tokens.turns import Turns


@dataclass(frozen=True)
class PairFeatures:
    """The features of the distinct state-reply pairs among some turns."""

    vectors: Tensor
    """[view, pair, width]: the state in context and as a bag of tokens; then the reply likewise."""
    cross_entropy: Tensor
    """The clone's cross-entropy per token of the reply."""
    lengths: Tensor
    pair_indices: Ints
    """The pair of each turn."""

    @classmethod
    @torch.no_grad()
    def from_turns(cls, backbone: Backbone, turns: Turns) -> Self:
        pairs = np.column_stack([turns.state, turns.last])
        _, first, pair_indices = np.unique(pairs, axis=0, return_index=True, return_inverse=True)
        turns, clone = (
            turns[first],
            LiveFeatures(backbone, backbone.adapters.get_handle(REFERENCE), turns.tree),
        )
        embeddings = clone.vocabulary.embeddings
        vectors, cross_entropy = torch.zeros(4, len(turns), backbone.width), torch.zeros(len(turns))

        def average_rows(table: Tensor, members: list[Ints]) -> Tensor:
            starts = torch.tensor(np.cumsum([0, *map(len, members[:-1])]), device=table.device)
            rows = torch.from_numpy(np.concatenate(members)).to(table.device)
            return nn.functional.embedding_bag(rows, table, starts).float().cpu()

        with create_progress_bar("reading", len(turns), "reply") as bar:
            for rows in clone.split_batches(turns.last):
                actions = turns.get_actions(rows)
                # The state after each of the reply's tokens.
                reply_nodes, lengths = turns.tree.get_paths(
                    turns.last[rows], turns.tree.get_depths(turns.state[rows]) + 1
                )
                hidden = clone.compute_distinct(np.append(turns.state[rows], reply_nodes))
                split_indices = np.cumsum(lengths)[:-1]
                prompts = [
                    p[p != DECODER_START] for p in turns.tree.get_sequences(turns.state[rows])
                ]
                vectors[:, rows] = torch.stack(
                    [
                        hidden(turns.state[rows]).float().cpu(),
                        average_rows(embeddings, prompts),
                        average_rows(
                            hidden(reply_nodes),
                            np.split(np.arange(len(reply_nodes)), split_indices),
                        ),
                        average_rows(embeddings, np.split(actions.token, split_indices)),
                    ]
                )
                log_probs = clone.compute_action_log_probs(actions, hidden)[:, None]
                cross_entropy[rows] = -average_rows(
                    log_probs, np.split(np.arange(len(reply_nodes)), split_indices)
                )[:, 0]
                bar.update(len(rows))
        return cls(
            vectors,
            cross_entropy,
            torch.from_numpy(turns.get_reply_lengths(turns.rows)),
            pair_indices,
        )

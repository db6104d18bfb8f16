"""The fitted text critic: its predictions, and its file."""

from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, Self, get_args, get_origin, get_type_hints

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from gametape.arrays import Floats32
from gametape.errors import GametapeError
from gametape.text_critic.class_model import ClassSample
from gametape.text_critic.final_turns import FinalTurnRidge
from gametape.text_critic.ranking import ReplyRanker
from gametape.text_critic.ridge import Ngrams, Views, predict_ridge
from gametape.text_critic.units import Templates, UnitDictionary


@dataclass(frozen=True)
class TextValues:
    """The class model and the ridge regressions, stacked. Values are in reward units."""

    dictionary: UnitDictionary
    ngrams: Ngrams
    samples: list[ClassSample]
    state_ridges: list[Floats32]
    reply_ridges: list[Floats32]
    state_weights: Floats32
    """Of the class model, of each of `state_ridges`, and of a constant."""
    reply_weights: Floats32
    """Of the class model, and of each of `reply_ridges`."""
    final_ridges: list[FinalTurnRidge]
    """The corrections of V and of Q."""
    final_weights: Floats32

    def compute_values(self, templates: Templates) -> tuple[Floats32, Floats32]:
        """Return the logging policy's Q and V at each turn."""
        counts = self.dictionary.count_units(templates, soft=True)
        values, advantages = np.mean([s.compute_logging_values(counts) for s in self.samples], 0)
        views = self.ngrams.compute_views(templates)
        members = [
            values,
            *map(predict_ridge, views.state, self.state_ridges),
            np.ones_like(values),
        ]
        v_correction, q_correction = self.final_weights[:, None] * np.stack(
            list(map(FinalTurnRidge.compute_correction, self.final_ridges, views.final))
        )
        v = self.state_weights @ members + v_correction
        return v + self.reply_weights[0] * advantages + self._score_replies(views) + q_correction, v

    def create_ranker(self, templates: Templates) -> ReplyRanker:
        counts = self.dictionary.count_units(templates, soft=True)
        reply_scores = self._score_replies(self.ngrams.compute_views(templates))
        return ReplyRanker(self.samples, self.reply_weights[0], counts, reply_scores)

    def _score_replies(self, views: Views) -> Floats32:
        scores = np.stack(list(map(predict_ridge, views.reply, self.reply_ridges)))
        return self.reply_weights[1:] @ scores

    def save(self, path: Path) -> None:
        save_file(_flatten_arrays(self, "model"), path)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return _build_value(cls, "model", load_file(path))
        except (OSError, SafetensorError, KeyError) as error:
            raise GametapeError(f"{path}: cannot load the text critic: {error}") from error


def _flatten_arrays(value: Any, name: str) -> dict[str, np.ndarray]:
    """Return the arrays of nested dataclasses and lists, by dotted name."""
    if is_dataclass(value):
        items = [(field.name, getattr(value, field.name)) for field in fields(value)]
    elif isinstance(value, list):
        items = [("length", np.array([len(value)])), *((str(i), v) for i, v in enumerate(value))]
    else:
        return {name: np.ascontiguousarray(value)}
    return {k: v for key, item in items for k, v in _flatten_arrays(item, f"{name}.{key}").items()}


def _build_value(value_type: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value_type, type) and is_dataclass(value_type):
        hints = get_type_hints(value_type).items()
        return value_type(**{k: _build_value(hint, f"{name}.{k}", arrays) for k, hint in hints})
    if get_origin(value_type) is list:
        indices = range(arrays[f"{name}.length"].item())
        return [_build_value(get_args(value_type)[0], f"{name}.{i}", arrays) for i in indices]
    return arrays[name]

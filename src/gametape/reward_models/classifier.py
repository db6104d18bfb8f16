"""A Hugging Face classifier or reward model, as a reward."""

from collections.abc import Sequence

from transformers import AutoModelForSequenceClassification

from gametape.episode import Message
from gametape.errors import GametapeError
from gametape.reward_models.encoders import TextModel
from gametape.rewards.cache import LabelCache, ResultBatches
from gametape.rewards.scorer import Scorer
from gametape.rewards.settings import ClassifierOptions
from gametape.rewards.transcripts import format_message, format_transcript
from gametape.tokens.templates import PLAIN_TEMPLATE, Template


class Classifier(Scorer):
    """The probability of `label`, or the one output of a reward model."""

    def __init__(self, options: ClassifierOptions, cache: LabelCache) -> None:
        super().__init__(cache)
        self._model, self.per = TextModel(options, AutoModelForSequenceClassification), options.per
        config, tokenizer = self._model.config, self._model.tokenizer
        labels = {name.casefold(): i for i, name in config.id2label.items()}
        self._label = labels.get((options.label or "").casefold())
        if self._label is None and (options.label or len(labels) > 1):
            raise GametapeError(
                f"options.label must be one of {', '.join(config.id2label.values())}"
            )
        self._reads = options.reads or ("conversation" if len(labels) == 1 else "replies")
        uses_template = self._reads == "conversation" and tokenizer.chat_template
        self._template = Template(tokenizer, PLAIN_TEMPLATE) if uses_template else None
        self._exclusive = len(labels) > 1 and config.problem_type != "multi_label_classification"
        tokenizer.truncation_side = "left"  # what is being scored is at the end
        self.identity = [self._model.name, self._model.version, self._label, bool(uses_template)]

    def build_request(self, messages: Sequence[Message]) -> str:
        if self._template:
            return self._template.render_messages(messages, prompt=False)
        if self._reads == "conversation":
            return format_transcript(messages)
        replies = [
            format_message(message) for message in messages if message["role"] == "assistant"
        ]
        return replies[-1] if self.per == "turn" else "\n".join(replies)

    def score_batch(self, requests: list[str]) -> ResultBatches:
        limit, tokenizer = self._model.max_tokens, self._model.tokenizer
        options = {"truncation": True, "max_length": limit}
        rows = tokenizer(requests, add_special_tokens=not self._template, **options)["input_ids"]
        self.metrics["shortened"] += sum(len(row) == limit for row in rows)
        for indices, output, _ in self._model.run_batches(
            [row or [tokenizer.eos_token_id] for row in rows]
        ):
            logits = output.logits.float()
            if self._label is not None:
                logits = logits.softmax(1) if self._exclusive else logits.sigmoid()
            yield list(zip(indices, logits[:, self._label or 0].tolist(), strict=True))

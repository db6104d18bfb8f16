"""A language model behind an endpoint, as a judge."""

import re
from collections.abc import Sequence

from gametape.chat_client import ChatClient
from gametape.episode import Message
from gametape.progress import create_progress_bar
from gametape.rewards.cache import LabelCache, ResultBatches
from gametape.rewards.scorer import Scorer
from gametape.rewards.settings import RemoteJudgeOptions
from gametape.rewards.transcripts import build_judge_prompt

_NUMBER = r"(-?\d+(?:\.\d+)?)"
_BARE_SCORE = re.compile(rf"[\s*`\"'\[(]*{_NUMBER}(?:\s*(?:/|out of)\s*(\d+))?[\s*`\"'\]).]*")
_LABELLED_SCORE = re.compile(
    rf"(?i)\b(?:score|rating)\W{{0,3}}[:=][\s*\"\[]*{_NUMBER}(?:\s*/\s*(\d+))?"
)


class RemoteJudge(Scorer):
    def __init__(self, options: RemoteJudgeOptions, cache: LabelCache) -> None:
        super().__init__(cache)
        request = {"temperature": 0} | options.request
        self._options, self.per = options, options.per
        self._client = ChatClient(options.model_copy(update={"request": request}))
        self.identity = [options.url, options.model, options.revision, request]

    def build_request(self, messages: Sequence[Message]) -> str:
        return build_judge_prompt(self._options, messages)

    def score_batch(self, requests: list[str]) -> ResultBatches:
        conversations = [[{"role": "user", "content": prompt}] for prompt in requests]
        with create_progress_bar("judging", len(requests), "judgement") as bar:
            for replies in self._client.request_completions(conversations):
                yield [(i, self._parse_score(reply or "")) for i, reply in replies]
                bar.update(len(replies))

    def _parse_score(self, reply: str) -> float | None:
        """Accept a number on its own line, or after "score:". Any other number is ambiguous."""
        lines = reply.rpartition("</think>")[2].strip().splitlines()
        matches = [
            m
            for line in lines
            for m in (_BARE_SCORE.fullmatch(line), *_LABELLED_SCORE.finditer(line))
            if m
        ]
        low, high = self._options.lowest, self._options.highest
        if len({float(m[1]) for m in matches}) != 1 or any(
            m[2] not in (None, str(high)) for m in matches
        ):
            return None
        return score if low <= (score := float(matches[0][1])) <= high else None

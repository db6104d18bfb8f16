"""Selects the lowest temperature at which a policy's replies to logged prompts end normally."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gametape.export.log_samples import PROMPT_COUNT
from gametape.models.generation.config import create_generation_config
from gametape.models.generation.policy import ModelPolicy
from gametape.models.settings import DecodingSettings
from gametape.release.loading import Export

# With `MIN_P`, an undertrained model can still loop at 1.
TEMPERATURES = (0.0, 0.3, 0.5, 0.7, 1.0, 1.2)
# Removes the improbable tokens that sampling would add. `transformers` and vLLM both apply it.
MIN_P = 0.02
CHUNK_SIZE = 64
MAX_FAILURE_RATE = 0.01
# If no logged reply has more tokens, one chunk without failures accepts greedy decoding.
SHORT_REPLY_TOKENS = 32


@dataclass
class Trial:
    """The counts of the replies decoded at one temperature."""

    temperature: float
    reply_count: int = 0
    looping_count: int = 0
    cut_count: int = 0
    failure_count: int = 0
    """The replies that loop, reach the length limit, or both."""

    @property
    def failure_rate(self) -> float:
        return self.failure_count / self.reply_count

    @property
    def has_failed(self) -> bool:
        return self.failure_count > MAX_FAILURE_RATE * PROMPT_COUNT

    def get_metrics(self) -> dict[str, float]:
        return {
            "replies": self.reply_count,
            "looping_rate": self.looping_count / self.reply_count,
            "cut_rate": self.cut_count / self.reply_count,
            "failure_rate": self.failure_rate,
        }


def run_trials(
    export: Export, decoding: DecodingSettings, prompts: Sequence[Sequence[int]]
) -> list[Trial]:
    """Decode at each of `TEMPERATURES` until one passes. The policy adapter must be loaded."""
    manifest, trials = export.manifest, []
    # Repeating the prompts of small logs draws more samples from each.
    prompts = [prompts[index % len(prompts)] for index in range(PROMPT_COUNT)]
    for temperature in TEMPERATURES:
        settings = decoding.model_copy(update={"temperature": temperature})
        config = create_generation_config(
            export.backbone, settings, manifest.longest_reply, min_p=MIN_P
        )
        policy = ModelPolicy(export.backbone, config, max_repetitions=manifest.max_repetitions)
        can_pass_early = temperature == 0 and manifest.longest_reply <= SHORT_REPLY_TOKENS
        trials.append(trial := Trial(temperature))
        for start in range(0, PROMPT_COUNT, CHUNK_SIZE):
            for reply in policy.generate_tokens(prompts[start : start + CHUNK_SIZE]):
                is_looping, is_cut = policy.is_looping(reply), not policy.has_ended(reply)
                trial.reply_count += 1
                trial.looping_count += is_looping
                trial.cut_count += is_cut
                trial.failure_count += is_looping or is_cut
            if trial.has_failed or (can_pass_early and not trial.failure_count):
                break
        if not trial.has_failed:
            break
    return trials


def select_trial(trials: Sequence[Trial]) -> Trial:
    """Return the trial that passed, or else the first with the lowest failure rate."""
    if not trials[-1].has_failed:
        return trials[-1]
    greedy, best = trials[0], min(trials, key=lambda trial: trial.failure_rate)
    # Sampling corrupts copied text, so a difference within sampling error does not justify it.
    variance = sum(t.failure_rate * (1 - t.failure_rate) / t.reply_count for t in (greedy, best))
    return best if greedy.failure_rate - best.failure_rate > 2 * math.sqrt(variance) else greedy

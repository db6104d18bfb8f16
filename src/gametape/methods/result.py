"""The record of which method trained the policy adapter."""

from dataclasses import dataclass

from gametape.models.adapters.handle import AdapterHandle
from gametape.models.critic import Critic
from gametape.models.values.guidance import Guide


@dataclass(frozen=True)
class TrainingResult:
    method: str
    policy_handle: AdapterHandle
    values: Critic | Guide | None = None

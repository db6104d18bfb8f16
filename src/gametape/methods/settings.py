"""The settings of each method. Values are in units of the return's standard deviation."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from gametape.models.settings import GuidanceSettings
from gametape.settings import Settings
from gametape.training.settings import FitSettings

Fraction = Annotated[float, Field(gt=0, le=1)]
Expectile = Annotated[float, Field(ge=0.5, lt=1)]

TURN_HEADS_FIT = FitSettings(
    epochs=800, batch_size=512, learning_rate=1e-3, weight_decay=10.0, max_steps=1200, checks=20
)
TOKEN_HEADS_FIT = FitSettings(
    epochs=1500, batch_size=256, learning_rate=5e-3, max_steps=2000, checks=20
)
JOINT_FIT = FitSettings(epochs=1, batch_size=64, learning_rate=1e-4, min_steps=20)
SKIPPED_JOINT_FIT = JOINT_FIT.model_copy(update={"max_steps": 0})
ACTOR_FIT = FitSettings(
    epochs=1, batch_size=32, learning_rate=1e-3, min_steps=100, min_batch_size=16, tolerance=0.05
)
# Small batches, because the reply's dependence on the state takes many updates to learn.
TEXT_ACTOR_FIT = FitSettings(
    epochs=2.5, batch_size=8, learning_rate=1e-3, max_steps=200, checks=2, tolerance=0.1
)
NO_VALUE_PHASE_MESSAGE = (
    "heads.max_steps and joint.max_steps are both 0, so no value is learned; increase either"
)


class MethodSettings(Settings):
    @property
    def uses_simulator(self) -> bool:
        """Whether training uses the simulator, where there is one."""
        return False


class SftSettings(Settings):
    top_share: Fraction | None = None
    fit: FitSettings = FitSettings(epochs=1, batch_size=64, learning_rate=1e-3, min_steps=40)


class FilteredSftSettings(MethodSettings):
    top_share: Fraction = 0.2
    other_top_shares: list[Fraction] = []
    fit: FitSettings = FitSettings(epochs=2, batch_size=64, learning_rate=1e-3, min_steps=20)

    @property
    def uses_simulator(self) -> bool:
        return bool(self.other_top_shares)


class ValueSettings(MethodSettings):
    cache_gb: PositiveFloat = 4.0
    heads: FitSettings = TURN_HEADS_FIT
    joint: FitSettings = SKIPPED_JOINT_FIT


class CriticSettings(ValueSettings):
    text_encoder: str | None = "sentence-transformers/all-mpnet-base-v2"
    hidden: PositiveInt = 128
    whiten: bool = False
    pooled_tokens: NonNegativeInt = 0
    earlier_turns: Fraction = 1.0
    joint: FitSettings = JOINT_FIT


class BootstrapSettings(Settings):
    expectile: Expectile = 0.97
    polyak_rate: Fraction = 0.05
    polyak_interval: PositiveInt = 1


class OnlineSettings(Settings):
    rounds: NonNegativeInt = 0
    warm_up_rounds: NonNegativeInt = 2
    rollouts: PositiveInt = 128
    replayed: NonNegativeInt = 256
    buffer_episodes: PositiveInt = 10_000
    critic_steps: PositiveInt = 50
    actor_steps: PositiveInt = 3
    actor_learning_rate: PositiveFloat = 3e-4
    checks: PositiveInt = 5

    @model_validator(mode="after")
    def _check_actor_is_trained(self) -> Self:
        if 0 < self.rounds <= self.warm_up_rounds:
            raise ValueError(
                f"rounds ({self.rounds}) must exceed warm_up_rounds ({self.warm_up_rounds}), "
                "or the actor is never trained"
            )
        return self


class ArcherSettings(ValueSettings, BootstrapSettings):
    expectile: Expectile = 0.98
    # Bootstrapped values propagate to rare states long after the held-out loss has plateaued.
    heads: FitSettings = TURN_HEADS_FIT.model_copy(update={"epochs": 2400.0, "max_steps": 2400})
    encoder: str | None = None
    embeddings: str | None = Field(default=None, pattern=":")
    actor_loss: Literal["awr", "reinforce", "token_baseline"] = "awr"
    beta: PositiveFloat = 20.0
    weight_cap: PositiveFloat = 20.0
    samples: PositiveInt = 4
    kl_weight: NonNegativeFloat = 0.02
    best_of: Annotated[int, Field(ge=2)] | None = None
    actor: FitSettings = ACTOR_FIT
    text_actor: FitSettings = TEXT_ACTOR_FIT
    online: OnlineSettings = OnlineSettings()

    @model_validator(mode="after")
    def _check_feature_source(self) -> Self:
        if self.encoder and self.embeddings:
            raise ValueError("set either encoder or embeddings, not both")
        if self.embeddings and not self.joint.skipped:
            raise ValueError("an embeddings function cannot be trained; set joint.max_steps to 0")
        if (self.encoder or self.embeddings) and self.heads.skipped and self.joint.skipped:
            raise ValueError(NO_VALUE_PHASE_MESSAGE)
        if self.embeddings and self.best_of:
            raise ValueError(
                "best_of needs an exportable critic, and an embeddings function cannot be "
                "exported; unset best_of or embeddings"
            )
        return self

    @property
    def uses_simulator(self) -> bool:
        return self.online.rounds > 0

    @property
    def has_own_critic(self) -> bool:
        """Whether these settings ask for a critic that pretraining has not assessed."""
        has_own_features = bool(self.encoder or self.embeddings) or not self.joint.skipped
        return has_own_features or self.actor_loss != "awr"


class AwacSettings(Settings):
    weight: PositiveFloat = 1.0
    beta: NonNegativeFloat = 0.0
    cap: PositiveFloat | None = 20.0


class TokenValueSettings(ValueSettings):
    trunk: Literal["separate", "shared"] = "separate"
    awac: AwacSettings = AwacSettings()
    cql_weight: NonNegativeFloat = 0.01
    q_heads: int = Field(default=2, ge=1, le=2)
    hidden: PositiveInt = 128
    whiten: bool = False
    rank: PositiveInt = 32
    heads: FitSettings = TOKEN_HEADS_FIT
    guidance: GuidanceSettings = GuidanceSettings()
    other_betas: list[PositiveFloat] = [8.0, 128.0]
    distil: FitSettings = ACTOR_FIT

    @model_validator(mode="after")
    def _check_value_phases(self) -> Self:
        if self.trunk == "shared" and self.joint.skipped:
            raise ValueError(
                "trunk 'shared' is trained in the joint phase; set joint.max_steps above 0"
            )
        if self.heads.skipped and self.joint.skipped:
            raise ValueError(NO_VALUE_PHASE_MESSAGE)
        return self

    @property
    def uses_simulator(self) -> bool:
        return bool(self.other_betas)


class McSettings(TokenValueSettings):
    pass


class IlqlSettings(TokenValueSettings, BootstrapSettings):
    reply_lambda: float = Field(default=1.0, ge=0, le=1)
    discount: Literal["turn", "token"] = "turn"
    text_distil: FitSettings = TEXT_ACTOR_FIT

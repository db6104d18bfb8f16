"""The schema of `params.yaml`. Each section is defined beside the code that it configures."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from gametape.envs.settings import EnvSettings
from gametape.evaluation.settings import EvaluationSettings, RemoteUserSettings
from gametape.logs.settings import DataSettings
from gametape.methods.settings import (
    ArcherSettings,
    CriticSettings,
    FilteredSftSettings,
    IlqlSettings,
    McSettings,
    SftSettings,
)
from gametape.models.settings import DecodingSettings, ModelSettings
from gametape.release.settings import PromoteSettings
from gametape.rewards.settings import RewardSettings
from gametape.selfplay.settings import LeagueSettings
from gametape.settings import Settings
from gametape.training.settings import CheckpointSettings, DistributedSettings, FitSettings


class Params(Settings):
    seed: int = Field(default=0, ge=0, lt=2**32)
    methods: list[Literal["archer", "ilql", "mc", "filtered_sft"]] = [
        "archer",
        "ilql",
        "filtered_sft",
    ]
    selfplay: list[Literal["league"]] = Field(default=[], max_length=1)
    simulated_users: list[Literal["clone", "endpoint"]] = []
    data: DataSettings = DataSettings()
    env: EnvSettings = EnvSettings()
    rewards: RewardSettings = RewardSettings()
    model: ModelSettings = ModelSettings()
    distributed: DistributedSettings = DistributedSettings()
    checkpoints: CheckpointSettings = CheckpointSettings()
    sft: SftSettings = SftSettings()
    critic: CriticSettings = CriticSettings()
    archer: ArcherSettings = ArcherSettings()
    ilql: IlqlSettings = IlqlSettings()
    mc: McSettings = McSettings()
    filtered_sft: FilteredSftSettings = FilteredSftSettings()
    league: LeagueSettings = LeagueSettings()
    decoding: DecodingSettings = DecodingSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    user_clone: FitSettings = SftSettings().fit
    user_endpoint: RemoteUserSettings | None = None
    promote: PromoteSettings = PromoteSettings()

    @field_validator("methods")
    @classmethod
    def _check_methods_are_unique(cls, methods: list[str]) -> list[str]:
        if len(set(methods)) < len(methods):
            raise ValueError("a method is listed twice")
        return methods

    @model_validator(mode="after")
    def _check_has_training_stage(self) -> Self:
        if not (self.methods or self.selfplay):
            raise ValueError(
                "methods: with methods and selfplay both empty, there is nothing to train"
            )
        return self

    @model_validator(mode="after")
    def _check_selfplay(self) -> Self:
        if self.selfplay and self.env.name is None:
            raise ValueError("selfplay: env.name is null, and self-play needs a game in env.name")
        if self.selfplay and self.model.tuning != "lora":
            raise ValueError(
                "selfplay: opponents share one base model, so model.tuning must be lora"
            )
        if self.selfplay and not self.decoding.temperature:
            raise ValueError("selfplay: a mixture must be sampled; set decoding.temperature to 1")
        return self

    @model_validator(mode="after")
    def _check_online_has_simulator(self) -> Self:
        if "archer" in self.methods and self.archer.online.rounds and self.env.name is None:
            raise ValueError("archer.online.rounds: online training needs a simulator in env.name")
        return self

    @model_validator(mode="after")
    def _check_field_rewards(self) -> Self:
        for name, component in self.rewards.components.items():
            if component.field and self.env.name:
                raise ValueError(
                    f"rewards.components.{name}: a simulator's episodes have no "
                    f"'{component.field}' field. Set env.name to null, or read the field as the "
                    "logged reward with data.fields.reward"
                )
        return self

    @model_validator(mode="after")
    def _check_simulated_users(self) -> Self:
        if "endpoint" in self.simulated_users and self.user_endpoint is None:
            raise ValueError(
                "user_endpoint: url, model and persona are required when simulated_users "
                "includes endpoint"
            )
        for name, component in self.rewards.components.items():
            if self.simulated_users and component.source in ("logged", "field"):
                raise ValueError(
                    f"rewards.components.{name}: a conversation with a simulated user has no "
                    "logged reward; use a learned model, a judge or a rule"
                )
        return self

    @model_validator(mode="after")
    def _check_muon_is_unsharded(self) -> Self:
        settings = self.distributed
        uses_deepspeed = settings.offload_optimizer or settings.processes not in ("auto", 1)
        is_sharded = uses_deepspeed and settings.zero_stage and not settings.deepspeed_config
        if self.model.uses_muon and is_sharded:
            raise ValueError(
                f"distributed.zero_stage: Muon needs stage 0, not {settings.zero_stage}; "
                "change it, or set model.optimizer to adamw"
            )
        return self

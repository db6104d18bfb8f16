"""Settings of the base model, its adapters and decoding."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from gametape.settings import Settings

NonEmptyString = Annotated[str, Field(min_length=1)]


class LoraSettings(Settings):
    rank: PositiveInt = 8
    alpha: PositiveInt = 16
    dropout: float = Field(default=0.0, ge=0, lt=1)


class ModelSettings(Settings):
    name: str | None = "HuggingFaceTB/SmolLM2-135M-Instruct"
    revision: str | None = None
    config: dict[str, Any] | None = None
    quantization: Literal["nf4", "none"] = "nf4"
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    max_tokens: int = Field(default=4096, ge=16)
    micro_batch_tokens: PositiveInt = 1024
    activation_checkpointing: bool = False
    tuning: Literal["lora", "prefix", "prompt", "full"] = "lora"
    optimizer: Literal["auto", "adamw", "muon"] = "auto"
    lora: LoraSettings = LoraSettings()
    virtual_tokens: PositiveInt = 16

    @model_validator(mode="after")
    def _check_compatibility(self) -> Self:
        if self.name is None and self.config is None:
            raise ValueError("name and config are both null; set one of them")
        if self.config is not None and not isinstance(self.config.get("model_type"), str):
            raise ValueError("config needs a model_type, such as gpt2, llama or t5")
        if self.config is not None and self.tuning != "full":
            raise ValueError("a model created from config has random weights; set tuning to full")
        if self.tuning == "full" and self.quantization != "none":
            raise ValueError("full tuning cannot train 4-bit weights; set quantization to none")
        if self.activation_checkpointing and self.virtual_token_count:
            raise ValueError(
                f"activation_checkpointing requires lora or full tuning, not {self.tuning}"
            )
        if self.optimizer == "muon" and self.virtual_token_count:
            raise ValueError(f"optimizer muon requires lora or full tuning, not {self.tuning}")
        return self

    @property
    def uses_muon(self) -> bool:
        """`auto` selects Muon for a randomly initialised model, which it trains much faster."""
        return self.optimizer == "muon" or (self.optimizer == "auto" and self.config is not None)

    @property
    def virtual_token_count(self) -> int:
        """The number of virtual tokens before every prompt."""
        return self.virtual_tokens if self.tuning in ("prefix", "prompt") else 0


class DecodingSettings(Settings):
    temperature: NonNegativeFloat | None = None
    """With None, an export selects the lowest that avoids loops; all other decoding is greedy."""
    top_k: PositiveInt | None = None
    max_new_tokens: PositiveInt | None = None
    stop: list[NonEmptyString] = []
    allowed_tokens: list[NonEmptyString] | None = Field(default=None, min_length=1)


class GuidanceSettings(Settings):
    beta: PositiveFloat = 32.0
    top_k: PositiveInt = 8
    min_p: float = Field(default=0.01, ge=0, lt=1)

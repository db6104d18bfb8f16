"""Loads an export as a policy.

Registered model versions import `Export` from this module, so it cannot move to `gametape.export`.
"""

from pathlib import Path
from typing import Any

from transformers import GenerationConfig

from gametape.errors import GametapeError
from gametape.export.manifest import ADAPTER, CLONE_ADAPTER, Manifest, Variant
from gametape.models.adapters.handle import CRITIC, POLICY, REFERENCE
from gametape.models.backbone import Backbone
from gametape.models.critic import Critic
from gametape.models.generation.best_of_n import BestOfN
from gametape.models.generation.policy import ModelPolicy
from gametape.models.values.feature_extractors import CRITIC_DIRECTORY
from gametape.models.values.guidance import Guide
from gametape.models.values.heads import HEADS_FILE, TokenHeads


class Export:
    """An export directory, with the base model and quantisation that it was trained on."""

    def __init__(self, folder: Path | str, backbone: Backbone | None = None) -> None:
        """Reuses `backbone` if its settings match the export's, and otherwise loads a new one."""
        self.directory = Path(folder)
        self.manifest = Manifest.load(self.directory)
        if backbone is None or backbone.settings != self.manifest.model:
            backbone = Backbone(self.manifest.model)
        self.backbone = backbone

    def policy(self, variant: Variant = "plain", *, seed: int = 0) -> ModelPolicy | BestOfN:
        """Return the policy with its saved decoding settings.

        This overwrites the adapters that the variant uses, which invalidates the policies of other
        exports on the same backbone.
        """
        if variant not in self.manifest.policies.values():
            variants = ", ".join(self.manifest.policies.values())
            raise GametapeError(f"{self.directory}: no variant '{variant}'; it has {variants}")
        config = GenerationConfig.from_pretrained(self.directory / ADAPTER)
        options: dict[str, Any] = {"seed": seed, "max_repetitions": self.manifest.max_repetitions}
        if variant == "guided":
            return ModelPolicy(self.backbone, config, guide=self.load_guide(), **options)
        self.backbone.adapters.load_adapter(POLICY, self.directory / ADAPTER)
        if variant == "best_of_n" and self.manifest.best_of:
            critic = self.load_critic()
            if self.manifest.failure_rate is not None:
                config.temperature = 1.0  # a selected temperature gives too few distinct samples
            return BestOfN(self.backbone, config, critic, self.manifest.best_of, **options)
        return ModelPolicy(self.backbone, config, **options)

    def load_guide(self) -> Guide:
        if self.manifest.guidance is None:
            raise GametapeError(f"{self.directory}: only ilql and mc exports have guided decoding")
        adapters = self.backbone.adapters
        critic = proposal = adapters.load_adapter(CRITIC, self.directory / CRITIC_DIRECTORY)
        if not self.manifest.shared_trunk:
            proposal = adapters.load_adapter(REFERENCE, self.directory / CLONE_ADAPTER)
        heads = TokenHeads.load(self.directory / HEADS_FILE).to(self.backbone.device)
        return Guide(heads, self.manifest.guidance, critic, proposal)

    def load_critic(self) -> Critic:
        return Critic.load(self.directory, self.backbone)

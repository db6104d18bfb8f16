"""Named adapters on one base model: LoRA, virtual tokens or full copies."""

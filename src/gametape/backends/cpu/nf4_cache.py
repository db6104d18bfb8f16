"""The location of quantised base models. On a CPU, quantising would dominate each stage's start."""

import hashlib
from importlib.metadata import version
from pathlib import Path

import torch
from huggingface_hub import constants


def get_cache_directory(name: str, revision: str, dtype: torch.dtype) -> Path:
    key_inputs = [name, revision, dtype, *map(version, ("bitsandbytes", "transformers"))]
    key = hashlib.sha256(repr(key_inputs).encode()).hexdigest()[:32]
    return Path(constants.HF_ASSETS_CACHE, "gametape", "nf4", key)

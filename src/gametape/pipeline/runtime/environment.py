"""Environment variables for subprocesses that run `python`, such as DVC's stages."""

import os
import sys
from pathlib import Path


def get_activated_environment() -> dict[str, str]:
    """Return the environment with this interpreter's directory first on PATH."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return os.environ | {"PATH": path}

"""Offline RL from logged conversations to a better, registered adapter."""

import os

from gametape.import_hooks import install_import_hook

__version__ = "0.2.0"

# Disable the dependencies' telemetry. Set at import, so that it also covers the API and served
# models. Variables that the user has set take precedence.
os.environ.setdefault("DVC_NO_ANALYTICS", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")

install_import_hook()

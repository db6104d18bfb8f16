"""Process configuration that must precede the import of torch, transformers and MLflow."""

import atexit
import gc
import logging
import os
import sys

from gametape.pipeline.runtime.signals import install_termination_handlers

_DEFAULT_VARIABLES = {
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_VERBOSITY": "error",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "MLFLOW_CONFIGURE_LOGGING": "false",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",  # the default of 7 stalls training for four minutes
}


def initialize_process() -> None:
    """Configure the process of a stage. Call this before importing the stage's module."""
    silence_libraries()
    tune_garbage_collector()
    install_termination_handlers()


def silence_libraries() -> None:
    """Reduce third-party logging. Environment variables that are already set take precedence."""
    for name, value in _DEFAULT_VARIABLES.items():
        os.environ.setdefault(name, value)
    # Accelerate imports DeepSpeed to save a full model, and DeepSpeed then warns about no GPU.
    logging.getLogger("DeepSpeed").addFilter(lambda record: record.levelno >= logging.ERROR)
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


def tune_garbage_collector() -> None:
    """Avoid repeated scans of the libraries' million objects, during import and at exit."""
    gc.set_threshold(10_000, 20, 50)
    atexit.register(gc.freeze)

"""Packages an export as an MLflow model."""

import hashlib
import io
import shutil
import tempfile
from contextlib import redirect_stderr
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType, Array

import gametape
from gametape.export.manifest import ADAPTER
from gametape.export.model_card import insert_results
from gametape.serving import mlflow_model

EXPORT_ARTIFACT_PATH = "artifacts/export"
"""The path of the export within the MLflow model."""
# The model contains gametape's source, and pins these libraries, which decoding needs.
_REQUIRED_PACKAGES = ("accelerate", "bitsandbytes", "peft", "pydantic", "torch", "transformers")
_SIGNATURE = ModelSignature(
    Schema([ColSpec(Array(AnyType()), "messages"), ColSpec(Array(AnyType()), "tools", False)]),
    Schema([ColSpec("string")]),
    ParamSchema([ParamSpec("variant", "string", "plain")]),
)


def log_package(export_directory: Path, run_id: str, results: str) -> Any:
    """Log an export as an MLflow model, and return its `ModelInfo`.

    `results` is inserted into the model card, because it was not known at export time.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        export_copy = shutil.copytree(export_directory, Path(temporary_directory, "export"))
        if results:
            insert_results(export_copy / ADAPTER, results)
        # MLflow prints progress to stderr, and has no setting that disables it.
        with mlflow.start_run(run_id=run_id), redirect_stderr(io.StringIO()):
            return mlflow.pyfunc.log_model(
                name="policy",
                python_model=mlflow_model.__file__,
                artifacts={"export": str(export_copy)},
                signature=_SIGNATURE,
                code_paths=[str(Path(gametape.__file__).parent)],
                pip_requirements=[
                    f"{name}=={version(name).partition('+')[0]}" for name in _REQUIRED_PACKAGES
                ],
            )


def compute_export_digest(directory: Path) -> str:
    """Return the SHA-256 of the relative paths and contents of all files in `directory`."""
    digest = hashlib.sha256()
    for path in sorted(directory.rglob("*")):
        if path.is_file():
            digest.update(path.relative_to(directory).as_posix().encode())
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()

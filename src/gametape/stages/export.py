"""The `export` stages: write one policy for deployment, reload it, and verify its outputs."""

import sys

from gametape.export.manifest import Manifest
from gametape.export.model_card import describe_decoding
from gametape.export.writer import write_export
from gametape.metrics_recorder import format_metrics
from gametape.models.settings import DecodingSettings
from gametape.pipeline import paths
from gametape.pipeline.runtime.stage_context import open_stage


def run_stage() -> None:
    """Export the method that the first command-line argument names."""
    method = sys.argv[1]
    with open_stage("export_sft" if method == "sft" else f"export@{method}") as stage:
        model_directory = (paths.SFT if method == "sft" else paths.TRAIN / method) / paths.MODEL
        decoding = stage.read_section("decoding", DecodingSettings)

        metrics = write_export(model_directory, paths.EXPORT / method, decoding)

        print(f"  {describe_decoding(Manifest.load(paths.EXPORT / method))}")
        print(f"  export: {format_metrics(metrics)}")
        stage.run.log_metrics(metrics)
        stage.run.log_directory(paths.EXPORT / method)

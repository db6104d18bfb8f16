"""The `export_roles@league` stage: exports and verifies the policy of each self-play role."""

from gametape.export.manifest import SELFPLAY
from gametape.export.writer import write_export
from gametape.models.settings import DecodingSettings
from gametape.pipeline import paths
from gametape.pipeline.runtime.stage_context import open_stage
from gametape.selfplay.league_state import LeagueState


def run_stage() -> None:
    with open_stage("export_roles@league") as stage:
        decoding = stage.read_section("decoding", DecodingSettings)
        input_directory, output_directory = paths.TRAIN / SELFPLAY, paths.EXPORT / SELFPLAY

        for role in LeagueState.load(input_directory).roles:
            metrics = write_export(input_directory / role, output_directory / role, decoding)
            stage.run.log_metrics({f"{role}/{name}": value for name, value in metrics.items()})

        stage.run.log_directory(output_directory)

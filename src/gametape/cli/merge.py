"""`gametape merge`: merge an adapter into its base model, for serving without gametape."""

from pathlib import Path

from gametape.cli.exports import resolve_export
from gametape.errors import GametapeError


def run_command(policy_name: str, output_directory: Path, precision: str) -> None:
    with resolve_export(policy_name) as (export_directory, variant):
        if variant != "plain":
            raise GametapeError(
                f"'{policy_name}' needs its critic for every reply, so it cannot be merged"
            )
        from gametape.export.merge import merge_export

        mean_difference = merge_export(export_directory, output_directory, precision)
    print(
        f"Wrote {output_directory}. Its log-probabilities differ from the export's "
        f"by {mean_difference:.1g} on average."
    )

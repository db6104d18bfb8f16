"""The `rewards` stage: labels every episode, clips outliers, and measures the return scale."""

from collections.abc import Iterator
from pathlib import Path

from gametape.episode import Episode
from gametape.jsonfile import write_json
from gametape.logs.settings import DataSettings
from gametape.logs.splits import SPLITS
from gametape.logs.store import load_batches, load_episodes, save_episodes
from gametape.logs.summary import Summary
from gametape.pipeline import paths
from gametape.pipeline.factories.labeller import create_labeller
from gametape.pipeline.runtime.stage_context import open_stage
from gametape.rewards.outliers import OutlierClipper, RewardStatistics
from gametape.rewards.scale import compute_return_scale
from gametape.rewards.settings import RewardSettings


def run_stage() -> None:
    with open_stage("rewards") as stage:
        settings = stage.read_section("rewards", RewardSettings)
        labeller = create_labeller(stage, settings)
        input_directory = paths.TRAJECTORIES / paths.EPISODES
        output_directory = paths.REWARDS / paths.EPISODES

        labeller.fit_components(lambda: load_episodes(input_directory, "train"))
        statistics = {split: RewardStatistics() for split in SPLITS}

        def label_episodes() -> Iterator[tuple[str, Episode]]:
            for split in SPLITS:
                for batch in load_batches(input_directory, split):
                    for episode in labeller(batch):
                        statistics[split].add_episode(episode)
                        yield split, episode

        summary = save_episodes(output_directory, label_episodes())["train"]
        stage.recorder.record_metrics("components", labeller.get_metrics())

        if settings.clip_outliers:
            clipper = OutlierClipper(statistics["train"].compute_bounds())
            if any(split.has_outliers(clipper.bounds) for split in statistics.values()):
                summary = _clip_stored_episodes(output_directory, clipper)["train"]
                advice = "If such rewards are real, set rewards.clip_outliers to false."
                print(f"  {clipper.format_summary()} {advice}")
            stage.recorder.record_metrics("outliers", clipper.get_metrics())

        data = stage.read_section("data", DataSettings)
        scale = compute_return_scale(summary.returns, data.source)
        weights = {name: component.weight for name, component in settings.components.items()}
        write_json(
            paths.REWARDS / paths.SCALE,
            {"weights": weights, "scale": scale, "gamma": settings.gamma},
        )
        stage.recorder.record_metrics("train", summary.get_metrics() | {"return_scale": scale})
        stage.report_metrics(paths.REWARDS)


def _clip_stored_episodes(directory: Path, clipper: OutlierClipper) -> dict[str, Summary]:
    """Rewrite the splits batch by batch, because labelling again could repeat model requests."""
    # Inside the stage's output, so that DVC removes it after a crash.
    clipped_directory = directory / "clipped"
    episodes = (
        (split, clipper.clip_episode(episode))
        for split in SPLITS
        for episode in load_episodes(directory, split)
    )
    summaries = save_episodes(clipped_directory, episodes)
    for path in list(clipped_directory.iterdir()):
        path.replace(directory / path.name)
    clipped_directory.rmdir()
    return summaries

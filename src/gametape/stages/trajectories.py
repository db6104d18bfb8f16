"""The `trajectories` stage: reads or generates the logged episodes, and splits them."""

from gametape.envs.settings import EnvSettings
from gametape.envs.task import Task
from gametape.logs.overlap import Overlap
from gametape.logs.reading import Logs
from gametape.logs.settings import DataSettings
from gametape.logs.splits import assign_splits
from gametape.logs.store import save_episodes
from gametape.pipeline import paths
from gametape.pipeline.runtime.stage_context import open_stage


def run_stage() -> None:
    with open_stage("trajectories") as stage:
        data = stage.read_section("data", DataSettings)
        env = stage.read_section("env", EnvSettings)
        logs = None
        if data.path:
            logs = Logs(data.path, data, keep=stage.load_fingerprint()["extra_fields"])

        overlap = Overlap()
        episodes = overlap.track_episodes(assign_splits(logs or Task(env).stream_logs(), data))
        summaries = save_episodes(paths.TRAJECTORIES / paths.EPISODES, episodes)

        episode_counts = {split: summary.episodes for split, summary in summaries.items()}
        stage.recorder.record_metrics("reading", logs.counts if logs else {})
        stage.recorder.record_metrics("episodes", episode_counts)
        stage.recorder.record_metrics("text_also_in_train", overlap.get_counts())
        stage.report_metrics(paths.TRAJECTORIES)

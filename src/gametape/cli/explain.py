"""`gametape explain`: show each turn's estimated effect on the return of its conversation."""

import json
from itertools import islice
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from gametape.cli.reading import open_logs
from gametape.cli.terminal import strip_control_characters
from gametape.errors import GametapeError
from gametape.pipeline import paths
from gametape.rewards.transcripts import format_message

if TYPE_CHECKING:
    from gametape.evaluation.credit import Credit

DEFAULT_EPISODE_COUNT = 10
MAX_CONTEXT_CHARACTERS = 300
MIN_HIGHLIGHTED_ADVANTAGE = 0.05  # in standard deviations of the logged return


def run_command(as_json: bool, episode_count: int | None, **log_options: Any) -> None:
    if not (paths.CRITIC / paths.MODEL).is_dir():
        raise GametapeError("no critic in this directory. In a project, run `dvc repro critic`")
    if episode_count is None and not as_json:
        episode_count = DEFAULT_EPISODE_COUNT
    episodes = list(islice(open_logs(**log_options), episode_count and max(episode_count, 0)))

    from gametape.evaluation.credit import assign_credit
    from gametape.models.critic import Critic
    from gametape.release.loading import Export

    backbone = Export(paths.SFT / paths.MODEL).backbone
    critic = Critic.load(paths.CRITIC / paths.MODEL, backbone)
    credits = assign_credit(critic, episodes)
    if as_json:
        print(json.dumps([credit.to_dict() for credit in credits]))
        return
    console = Console(highlight=False)
    for credit in credits:
        console.print(_build_table(credit, float(critic.heads.unit)))


def _build_table(credit: "Credit", return_scale: float) -> Table:
    episode = credit.episode
    outcome = "unlabelled" if episode.rewards is None else f"return {episode.total_reward:g}"
    title = Text(f"{strip_control_characters(episode.id)}: {outcome}", "bold")
    table = Table(title=title, title_justify="left", box=None, expand=True, padding=(0, 1))
    table.add_column("expected", justify="right")
    table.add_column("advantage", justify="right")
    table.add_column()
    table.add_column(ratio=1, overflow="fold")
    turn_indices = {message_index: index for index, message_index in enumerate(episode.turns)}
    for message_index, message in enumerate(episode.messages):
        text = strip_control_characters(format_message(message))
        if (turn_index := turn_indices.get(message_index)) is None:
            if len(text) > MAX_CONTEXT_CHARACTERS:
                text = text[:MAX_CONTEXT_CHARACTERS] + "..."
            table.add_row("", "", message["role"], Text(text), style="dim")
        else:
            advantage = credit.advantages[turn_index]
            is_small = abs(advantage) < MIN_HIGHLIGHTED_ADVANTAGE * return_scale
            style = None if is_small else "green" if advantage > 0 else "red"
            cells = f"{credit.state_values[turn_index]:.3g}", f"{advantage:+.2g}"
            table.add_row(*cells, message["role"], Text(text), style=style)
    table.add_row()
    return table

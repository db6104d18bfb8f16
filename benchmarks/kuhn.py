"""Kuhn poker by self-play: how exploitable the exports are, beside a latest-only league."""

import json
from pathlib import Path

from projects import create_parser, open_project

from gametape import api
from gametape.envs.openspiel import Kuhn
from gametape.export.manifest import ADAPTER, SELFPLAY
from gametape.pipeline import paths
from gametape.selfplay.exploitability import measure_adapters
from gametape.selfplay.league_state import LeagueState


def evaluate_exports(folder: Path) -> dict[str, float]:
    exports, roles = folder / paths.EXPORT / SELFPLAY, list(Kuhn.roles)
    backbone = api.Export(exports / roles[0]).backbone
    for role in roles:
        backbone.adapters.load_adapter(role, exports / role / ADAPTER)
    return measure_adapters(Kuhn(0).solver(), backbone, roles)


def load_curve(folder: Path) -> list[float]:
    points = LeagueState.load(folder / paths.TRAIN / SELFPLAY).get_curve("exploitability")
    return [round(value, 3) for _, value in points]


def main() -> None:
    parser = create_parser(__doc__, seeds=[1])
    parser.add_argument("--latest", type=int, default=12, help="generations of that league; or 0")
    given = parser.parse_args()

    runs, latest = [], []
    with open_project("kuhn", given.keep) as table:
        for seed in given.seeds:
            table.reproduce({"seed": seed}, "promote")
            figures = evaluate_exports(table.folder) | {"seconds": round(table.seconds)}
            runs.append({"seed": seed, **figures, "curve": load_curve(table.folder)})
        if given.latest:
            league = {"draw": "latest", "generations": given.latest, "distil": {"max_steps": 0}}
            table.reproduce({"league": league}, "selfplay")
            latest = load_curve(table.folder)

    for run in runs:
        print(f"seed {run['seed']}: {run['exploitability']:.3f}, by generation", *run["curve"])
    print("latest only, by generation", *latest)
    worst = {key: max(run[key] for run in runs) for key in ("exploitability", "invalid_mass")}
    print(json.dumps(worst | {"runs": runs, "latest_only": latest}))


if __name__ == "__main__":
    main()

"""ILQL on trlx's random walks: the same graph, walks, model size and 200 steps."""

import json
from pathlib import Path
from typing import Any

from projects import create_parser, open_project, summarise_scores

from gametape.jsonfile import read_json


def create_published_task(graph: Path, folder: Path) -> dict[str, Any]:
    """The settings that train on the walks in `graph`, which are written out as a log."""
    with (folder / "data/walks.jsonl").open("w") as log:
        for number, (walk, reward) in enumerate(read_json(graph)["walks"]):
            roles = (("user", walk[0]), ("assistant", walk[1:]))
            messages = [{"role": role, "content": text} for role, text in roles]
            print(json.dumps({"id": str(number), "messages": messages, "reward": reward}), file=log)
    return {"data": {"path": "data/walks.jsonl"}, "env": {"options": {"graph": str(graph)}}}


def main() -> None:
    parser = create_parser(__doc__, seeds=[0, 1, 2], data="randomwalks.json")
    given = parser.parse_args()
    with open_project("randomwalks", given.keep) as walks:
        graph = given.data and given.data.resolve() / "randomwalks.json"
        task = create_published_task(graph, walks.folder) if graph else {}
        runs = {seed: walks.run(task | {"seed": seed}) for seed in given.seeds}
    # The preset neither clones nor distils, so its plain adapters mean nothing.
    shown = ("logs", "ilql_guided", "optimal")
    result = summarise_scores(
        {seed: {name: run[name] for name in shown} for seed, run in runs.items()}
    )
    print(json.dumps({"optimality": result["ilql_guided"], "published_task": bool(graph)} | result))


if __name__ == "__main__":
    main()

"""Every method on Wordle, with a small model from scratch, over 4,096 evaluation games."""

import json

from projects import Project, Scores, create_parser, open_project, summarise_scores

from gametape.cli.main import PRESETS
from gametape.pipeline.config.params import read_yaml

PRESET = read_yaml(PRESETS / "wordle.yaml")
# More steps would only take it further from the better games that it starts from.
CLONE_ALL = {
    "methods": ["filtered_sft"],
    "filtered_sft": {"top_share": 1.0, "fit": {"max_steps": 300}},
}


def score_setting(wordle: Project, seed: int, words: str | None) -> Scores:
    task = {"seed": seed, "env": {"options": {"words": words}}, "evaluation": {"episodes": 4096}}
    scores = wordle.run({key: PRESET[key] for key in CLONE_ALL} | task)
    # The preset's `sft` stage clones the better games. Plain cloning goes on from it, as all do.
    scores["start"], scores["sft"] = scores["sft"], wordle.run(CLONE_ALL)["filtered_sft"]
    for method in ("mc", "ilql"):  # the published ones decode with their values
        scores[f"{method}_distilled"] = scores[method]
        scores[method] = scores.pop(f"{method}_guided")
    return scores


def main() -> None:
    given = create_parser(__doc__, seeds=[0], data="wordle_431.txt").parse_args()
    words = given.data and str(given.data.resolve() / "wordle_431.txt")
    with open_project("wordle", given.keep) as wordle:
        runs = {seed: score_setting(wordle, seed, words) for seed in given.seeds}
    print(json.dumps(summarise_scores(runs) | {"published_task": bool(words)}))


if __name__ == "__main__":
    main()

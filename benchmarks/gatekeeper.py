"""The gatekeeper by self-play: each role's export against the scripted player in that role."""

import json

from projects import create_parser, open_project

from gametape.jsonfile import read_json
from gametape.pipeline import paths


def main() -> None:
    given, runs = create_parser(__doc__, seeds=[2]).parse_args(), []
    with open_project("gatekeeper", given.keep) as gate:
        for seed in given.seeds:
            scores = gate.run({"seed": seed}, "promote")
            outcomes = read_json(gate.folder / paths.PROMOTION / paths.METRICS)
            for role, outcome in outcomes.items():
                own, scripted = scores[f"selfplay_{role}"], scores[f"scripted_{role}"]
                run = {"seed": seed, "role": role, "seconds": round(gate.seconds)}
                for name, score in (("selfplay", own), ("scripted", scripted)):
                    run[name] = [round(score[key], 3) for key in ("return", "low", "high")]
                runs.append(
                    run | {"invalid": own["invalid_share"], "promoted": outcome["promoted"]}
                )
                print(*(f"{key} {value}" for key, value in runs[-1].items()), sep="  ")
    leads = {
        role: round(min(r["selfplay"][0] - r["scripted"][0] for r in runs if r["role"] == role), 3)
        for role in outcomes
    }
    print(json.dumps(leads | {"invalid": max(run["invalid"] for run in runs), "runs": runs}))


if __name__ == "__main__":
    main()

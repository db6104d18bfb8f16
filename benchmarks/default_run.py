"""Returns on `helpdesk` from whole runs of the default pipeline, one for each training seed."""

import json
import math
import resource
from collections import defaultdict
from statistics import fmean

from projects import create_parser, open_project, summarise_scores

from gametape.envs.helpdesk import FAULTS, FIXES, QUESTION_COST, QUESTIONS, TECHNICIAN
from gametape.envs.helpdesk_phrasings import PLAIN
from gametape.envs.settings import EnvSettings
from gametape.envs.task import Task
from gametape.logs.settings import DataSettings
from gametape.logs.splits import get_split

History = tuple[str, ...]
SYMPTOMS = {
    PLAIN.complaints[0].format(product): dict(zip(QUESTIONS, faults, strict=False))
    for product, faults in FAULTS.items()
}
[YES], [NO] = PLAIN.yes, PLAIN.no


def compute_upper_bound(log_seed: int) -> float:
    """The best return of any policy that only makes replies that the training logs made there."""
    logged: defaultdict[History, set[str]] = defaultdict(set)
    logs = Task(EnvSettings(log_seed=log_seed)).logs()
    for episode in (e for e in logs if get_split(e.group, DataSettings()) == "train"):
        said = tuple(message["content"] for message in episode.messages)
        for position in episode.turns:
            logged[said[1:position]].add(said[position])

    def compute_best_return(history: History, faults: set[str]) -> float:
        """The best return, summed over the faults that are still possible."""
        options = [-math.inf if faults else 0.0]
        for reply in logged[history] if faults else ():
            if reply in FIXES:
                options.append(2 * (reply in faults) - len(faults))
            elif reply == TECHNICIAN:
                options.append(0)
            else:
                named = {SYMPTOMS[history[0]][reply]}
                answers = (
                    ((*history, reply, YES), faults & named),
                    ((*history, reply, NO), faults - named),
                )
                options.append(
                    sum(compute_best_return(*answer) for answer in answers)
                    - QUESTION_COST * len(faults)
                )
        return max(options)

    return fmean(
        compute_best_return((complaint,), set(FIXES)) / len(FIXES) for complaint in SYMPTOMS
    )


def main() -> None:
    parser = create_parser(__doc__, seeds=[0, 1, 2])
    parser.add_argument("--log-seed", type=int, default=EnvSettings().log_seed)
    parser.add_argument("--draws", type=int, default=100, help="of logs, for their ceilings")
    given = parser.parse_args()

    runs, seconds = {}, []
    for seed in given.seeds:
        with open_project("helpdesk", given.keep) as desk:
            runs[seed] = desk.run({"seed": seed, "env": {"log_seed": given.log_seed}}, "promote")
            seconds.append(round(desk.seconds))
    result = summarise_scores(runs) | {
        "seconds": seconds,
        "peak_gb": round(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6, 2),
        "ceiling": round(compute_upper_bound(given.log_seed), 3),
        "ceilings": [round(compute_upper_bound(draw), 3) for draw in range(given.draws)],
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()

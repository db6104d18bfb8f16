"""CaSiNo's negotiations through the pipeline, and its critic against TF-IDF ridge regression."""

import json

import numpy as np
from projects import create_parser, open_project
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline

from gametape.episode import Episode
from gametape.jsonfile import read_json
from gametape.logs.store import load_episodes
from gametape.pipeline import paths

RESAMPLES = 2000
TF_IDF_SETTINGS = {
    "tfidfvectorizer__token_pattern": [r"[\w-]+"],
    "tfidfvectorizer__ngram_range": [(1, 1), (1, 2), (1, 3)],
    "tfidfvectorizer__binary": [False, True],
}


def compute_tf_idf(train: list[Episode], test: list[Episode]) -> np.ndarray:
    """It reads the whole dialogue, where the critic stops at the last reply."""

    def get_episode_texts(episodes: list[Episode]) -> list[str]:
        return [" ".join(f"{m['role']}: {m['content']}" for m in e.messages) for e in episodes]

    model = make_pipeline(TfidfVectorizer(min_df=2), RidgeCV(np.logspace(-2, 2, 9)))
    search = GridSearchCV(model, TF_IDF_SETTINGS, cv=GroupKFold(3))
    search.fit(
        get_episode_texts(train), [e.total_reward for e in train], groups=[e.group for e in train]
    )
    print(f"TF-IDF in cross-validation: R² {search.best_score_:.3f} with {search.best_params_}")
    return search.predict(get_episode_texts(test))


def score_with_interval(
    earned: np.ndarray, predicted: dict[str, np.ndarray], groups: list[str]
) -> dict:
    """Each one's R², and the critic's lead, with 95% intervals from resampling the dialogues."""
    rng, group = np.random.default_rng(0), np.unique(groups, return_inverse=True)[1]
    count = group.max() + 1
    draws = [np.ones(count), *rng.multinomial(count, np.full(count, 1 / count), RESAMPLES)]
    figures = {
        name: np.array([r2_score(earned, own, sample_weight=draw[group]) for draw in draws])
        for name, own in predicted.items()
    }
    figures["lead"] = figures["critic"] - figures["tf_idf"]
    return {
        name: np.round([own[0], *np.quantile(own[1:], [0.025, 0.975])], 3).tolist()
        for name, own in figures.items()
    }


def main() -> None:
    parser = create_parser(__doc__, seeds=[0], data="casino.jsonl")
    given = parser.parse_args()
    if not given.data:
        parser.error("--data is needed; examples/casino_to_logs.py makes the file")
    logs = str(given.data.resolve() / "casino.jsonl")

    with open_project("casino", given.keep) as camp:
        scores = camp.run({"seed": given.seeds[0], "data": {"path": logs}}, "promote")
        stored = camp.folder / paths.REWARDS / paths.EPISODES
        train, validation, test = (
            list(load_episodes(stored, split)) for split in ("train", "validation", "test")
        )
        (held_out := camp.folder / "data/test.jsonl").write_text(
            "".join(json.dumps({"id": e.id, "messages": e.messages}) + "\n" for e in test)
        )
        explained = json.loads(camp.ask("explain", str(held_out), "--json"))
        verdict = read_json(camp.folder / paths.PROMOTION / paths.METRICS)

    last = [[m["q"] for m in each["messages"] if "q" in m][-1] for each in explained]
    predicted = {"critic": np.array(last), "tf_idf": compute_tf_idf(train + validation, test)}
    earned = np.array([episode.total_reward for episode in test])
    r2 = score_with_interval(earned, predicted, [episode.group for episode in test])
    for name, (figure, low, high) in r2.items():
        print(f"{name:<8} R² {figure:6.3f}  [{low:.3f}, {high:.3f}]")
    returns = {name: [s["return"], s["low"], s["high"]] for name, s in scores.items()}
    result = {name: own[0] for name, own in r2.items()} | {"intervals": r2, "returns": returns}
    print(json.dumps(result | {"promoted": verdict["promoted"], "seconds": round(camp.seconds)}))


if __name__ == "__main__":
    main()

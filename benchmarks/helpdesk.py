"""The `varied` help desk, on phrasings that training never saw: against cloning and KTO."""

import json

from projects import Scores, create_parser, open_project, summarise_scores

SKIPPED = {"max_steps": 0}
ACTOR = {"max_steps": 600, "learning_rate": 3e-3, "checks": 2}
VARIED = {
    "env": {"options": {"varied": True}, "logged_episodes": 200_000, "log_seed": 0},
    "data": {"validation_share": 0.03, "test_share": 0.002},
    "model": {"name": "google/flan-t5-small", "quantization": "none", "optimizer": "muon"},
    "distributed": {"zero_stage": 0},
    "sft": {"fit": {"batch_size": 32, "learning_rate": 3e-3, "max_steps": 60, "checks": 1}},
    "critic": {
        "text_encoder": None,
        "whiten": True,
        "cache_gb": 0.02,
        "heads": SKIPPED,
        "joint": SKIPPED,
    },
    "archer": {
        "expectile": 0.97,
        "heads": {"weight_decay": 1.0, "max_steps": 2000, "checks": 4},
        "actor": ACTOR,
    },
    "ilql": {
        "whiten": True,
        "expectile": 0.95,
        "cql_weight": 0.0,
        "heads": {
            "learning_rate": 1e-3,
            "weight_decay": 0.3,
            "batch_size": 512,
            "max_steps": 3000,
            "checks": 4,
        },
        "guidance": {"beta": 12.0},
        "other_betas": [],
        "distil": ACTOR,
    },
    # Solved at once; solved at all; not failed; and the better half.
    "filtered_sft": {
        "top_share": 0.1,
        "other_top_shares": [0.17, 0.3, 0.5],
        "fit": {"batch_size": 32, "learning_rate": 3e-3, "max_steps": 100, "checks": 1},
    },
}
# TRL's KTO takes no encoder-decoder, so it starts from a clone on a causal model of that size.
CAUSAL = VARIED | {"model": {"name": "distilbert/distilgpt2", "quantization": "none"}}
# Too few logs to show what a question is worth.
WEAK_START = VARIED | {
    "methods": ["archer"],
    "env": VARIED["env"] | {"logged_episodes": 300},
    "data": {"test_share": 0.02},
    "critic": VARIED["critic"] | {"whiten": False},
    "archer": {"heads": {"max_steps": 400}, "actor": ACTOR | {"max_steps": 20}},
    "evaluation": {"tuning_episodes": 200},
}
ONLINE = {"rounds": 12, "rollouts": 64, "replayed": 64, "actor_learning_rate": 2e-3, "checks": 3}


def main() -> None:
    parser = create_parser(__doc__, seeds=[0])
    parser.add_argument("--parts", nargs="+", choices=["offline", "kto", "online"])
    parser.add_argument("--kto-steps", type=int, default=30, help="for each setting tried")
    # Desirable is not failed; with 0, it is solved. Each pair of bar and rate takes 7 minutes.
    parser.add_argument("--kto-bars", type=float, nargs="+", default=[-0.5])
    parser.add_argument("--kto-rates", type=float, nargs="+", default=[1e-3])
    given = parser.parse_args()
    parts = given.parts or ["offline", "kto", "online"]

    runs: dict[int, Scores] = {seed: {} for seed in given.seeds}
    for seed, scores in runs.items():
        if "offline" in parts:
            with open_project("helpdesk", given.keep and given.keep / "offline") as desk:
                scores |= desk.run(VARIED | {"seed": seed})
        if "kto" in parts:
            from kto import score_kto  # needs TRL

            with open_project("helpdesk", given.keep and given.keep / "kto") as desk:
                desk.reproduce(CAUSAL | {"seed": seed}, "export_sft")
                scores["kto"] = score_kto(
                    desk.folder, given.kto_steps, given.kto_bars, given.kto_rates
                )
        if "online" in parts:
            with open_project("helpdesk", given.keep and given.keep / "online") as desk:
                scores["weak_offline"] = desk.run(WEAK_START | {"seed": seed})["archer"]
                scores["weak_online"] = desk.run({"archer": {"online": ONLINE}})["archer"]

    result = summarise_scores(runs)
    if "optimal" in result:
        gap = result["optimal"] - result["logs"]
        methods = ("archer", "ilql", "ilql_guided")
        result["gap_closed"] = {m: round((result[m] - result["logs"]) / gap, 3) for m in methods}
    print(json.dumps(result))


if __name__ == "__main__":
    main()

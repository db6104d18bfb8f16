"""Offline RL on Deal or No Deal, scored against the frozen clone and a partner that walks away.

The dialogues were collected by Lewis, Yarats, Dauphin, Parikh and Batra (EMNLP 2017), and are in
github.com/facebookresearch/end-to-end-negotiator as train.txt, val.txt and test.txt. Their licence
is CC BY-NC 4.0: no commercial use, so do not distribute a model trained here with the product.

Each row of the scored file is one game, with the policy in the row's seat and the row's first
speaker. As in the paper, every player samples utterances at temperature 0.5 and decodes its share
greedily. Unlike in the paper, the share is not constrained to be valid. Training plays no games.
"""

import argparse
import json
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import cycle, islice, permutations
from pathlib import Path
from statistics import fmean
from typing import Any

import deal_or_no_deal_report as report
from deal_or_no_deal_game import Negotiation, play_games
from deal_or_no_deal_task import ITEMS, Row, Scenario, build_episodes, load_rows
from deal_or_no_deal_training import SETTINGS_CLASSES, load_player, train_exports

from gametape import api

METHODS = ("archer", "ilql")
PARTNERS = ("clone", "walk_away")
DECODING = api.DecodingSettings(temperature=0.5, max_new_tokens=64)
SAMPLE_DIALOGUE_COUNT = 3
SETTINGS: dict[str, Any] = {
    # Permuting the item names gives 6 training episodes per row.
    "data": {"vocab_size": 1024, "permute_items": True},
    "model": {
        "config": {
            "model_type": "llama",
            "num_hidden_layers": 4,
            "hidden_size": 128,
            "intermediate_size": 384,
            "num_attention_heads": 4,
            "max_position_embeddings": 640,
            "tie_word_embeddings": True,
        },
        "quantization": "none",
        "tuning": "full",
        "micro_batch_tokens": 4096,
    },
    "sft": {
        "fit": {
            "epochs": 100,  # max_steps is the limit, with or without permute_items
            "batch_size": 64,
            "learning_rate": 3e-3,
            "weight_decay": 0.1,
            "max_steps": 2000,
            "checks": 10,
            "tolerance": 0.05,
        }
    },
    "critic": {"cache_gb": 0.5, "joint": {"learning_rate": 3e-4, "max_steps": 600}},
    "archer": {
        "expectile": 0.7,
        "beta": 5.0,
        "best_of": 8,
        "cache_gb": 0.5,
        "actor": {"batch_size": 128, "learning_rate": 3e-4, "max_steps": 300, "tolerance": 0.2},
    },
    "ilql": {
        "expectile": 0.7,
        "cache_gb": 1.0,
        "guidance": {"beta": 8.0},
        "other_betas": [],
        "distil": {"batch_size": 128, "learning_rate": 3e-4, "max_steps": 300},
    },
}


def merge_settings(defaults: Mapping[str, Any], overlay: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(defaults)
    for key, value in overlay.items():
        is_section = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge_settings(merged[key], value) if is_section else value
    return merged


def parse_settings(text: str) -> dict[str, Any]:
    """Merge the JSON object `text` over `SETTINGS`, and validate it before any training starts."""
    if not isinstance(overlay := json.loads(text), dict):
        raise ValueError(f"expected a JSON object, got {text}")
    settings = merge_settings(SETTINGS, overlay)
    unknown_keys = settings.keys() - SETTINGS.keys()
    unknown_keys |= {f"data.{key}" for key in settings["data"] if key not in SETTINGS["data"]}
    if unknown_keys:
        raise ValueError(f"unknown keys {sorted(unknown_keys)}")
    for section, settings_class in SETTINGS_CLASSES.items():
        settings_class.model_validate(settings[section])
    return settings


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_option = parser.add_argument
    add_option("--data", type=Path, required=True, metavar="DIR", help="contains deal_or_no_deal/")
    add_option("--split", choices=["test", "validation"], default="test", help="the scored file")
    add_option("--methods", nargs="*", choices=METHODS, default=METHODS, help="none: only sft")
    add_option("--seeds", type=int, nargs="+", default=[0], help="each seed trains its own clone")
    add_option("--games", type=int, help="games per policy and partner; default: one per row")
    add_option("--keep", type=Path, metavar="DIR", help="caches clones by seed and settings")
    add_option("--settings", default="{}", metavar="JSON", help="merged over SETTINGS")
    arguments = parser.parse_args()
    if arguments.games is not None and arguments.games < 16:
        parser.error(f"--games must be at least 16 for an interval, not {arguments.games}")
    try:
        arguments.settings = parse_settings(arguments.settings)
    except ValueError as error:
        parser.error(f"--settings: {error}")
    return arguments


def score_exports(
    exports: Mapping[str, Path],
    rows: Sequence[Row],
    scenarios: Sequence[Scenario],
    known_trigrams: set[report.Trigram],
    seed: int,
) -> tuple[dict[str, dict[str, report.Metrics]], dict[str, float]]:
    """Return the metrics by policy and partner, and the share accuracy on `rows` by policy."""
    clone_export = api.Export(exports["sft"])  # a separate backbone, which stays frozen
    clone_games: dict[str, list[Negotiation]] = {}
    results: dict[str, dict[str, report.Metrics]] = {}
    share_accuracies = {}
    for directory in exports.values():
        export = api.Export(directory)
        for name, variant in export.manifest.policies.items():
            for partner_name in PARTNERS:
                # Reloading resets the random generators, which differ between the two seats.
                player = load_player(export, variant, 2 * seed)
                partner = load_player(clone_export, "plain", 2 * seed + 1)
                partner = replace(partner, walks_away=partner_name == "walk_away")
                games = play_games(scenarios, player, partner)
                baseline = clone_games.setdefault(partner_name, games)  # sft is scored first
                metrics = report.measure_games(games, baseline, known_trigrams)
                results.setdefault(name, {})[partner_name] = metrics
                for index, game in enumerate(games[:SAMPLE_DIALOGUE_COUNT]):
                    print(f"seed {seed}, {name} against {partner_name}, game {index}")
                    print(report.format_dialogue(game), flush=True)
            share_accuracies[name] = report.measure_share_accuracy(player.share_policy, rows)
    return results, share_accuracies


def main() -> None:
    arguments = parse_arguments()
    settings = arguments.settings
    rows = {s: load_rows(arguments.data, s) for s in ("train", "validation", arguments.split)}
    known_trigrams = report.collect_trigrams(rows["train"])
    human = {s: report.measure_human_rows(rows[s], known_trigrams) for s in rows}
    print("training rows: return {return:.2f}, {agreement_rate:.1%} agree".format(**human["train"]))

    item_orders = list(permutations(range(len(ITEMS))))
    order_count = len(item_orders) if settings["data"]["permute_items"] else 1
    train = build_episodes(rows["train"], "train", item_orders[:order_count])
    validation = build_episodes(rows["validation"], "validation")
    scored_rows = rows[arguments.split]
    game_count = arguments.games or len(scored_rows)
    scenarios = [row.scenario for row in islice(cycle(scored_rows), game_count)]

    runs = {}
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as temporary_directory:
            exports, durations = train_exports(
                train,
                validation,
                settings,
                methods=list(dict.fromkeys(arguments.methods)),
                seed=seed,
                decoding=DECODING,
                cache_directory=arguments.keep or Path(temporary_directory),
                output_directory=Path(temporary_directory),
            )
            results, accuracies = score_exports(
                exports, scored_rows[:game_count], scenarios, known_trigrams, seed
            )
        print(f"\nseed {seed}, {game_count} games on the {arguments.split} file")
        print(report.format_table(results, human[arguments.split]))
        accuracy_text = ", ".join(f"{name} {value:.1%}" for name, value in accuracies.items())
        print(f"share accuracy after human agreements: {accuracy_text}", flush=True)
        runs[seed] = {"results": results, "share_accuracy": accuracies, "seconds": durations}

    mean_returns = {
        name: {
            p: fmean(run["results"][name][p]["return"] for run in runs.values()) for p in PARTNERS
        }
        for name in results
    }
    details = {"split": arguments.split, "games": game_count, "human": human, "runs": runs}
    print(json.dumps(mean_returns | details | {"settings": settings}))


if __name__ == "__main__":
    main()

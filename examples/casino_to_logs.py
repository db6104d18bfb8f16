"""Converts CaSiNo's negotiations to logs: one episode per side, with its points as the reward.

    python examples/casino_to_logs.py casino.json > data/casino.jsonl

casino.json is in the data directory of github.com/kushalchawla/CaSiNo, under CC BY 4.0. It was
collected by Chawla, Ramirez, Clever, Lucas, May and Gratch (NAACL 2021).
"""

import json
import sys
from pathlib import Path
from typing import Any

ITEMS = ("Food", "Water", "Firewood")
POINTS = {"High": 5, "Medium": 4, "Low": 3}


def format_message(message: dict[str, Any]) -> str:
    if message["text"] != "Submit-Deal":
        return message["text"]
    allocations = (message["task_data"][key] for key in ("issue2youget", "issue2theyget"))
    first_items, second_items = (
        ", ".join(f"{allocation[item]} {item}" for item in ITEMS) for allocation in allocations
    )
    return f"Submit-Deal: I get {first_items}; you get {second_items}."


def build_episode(dialogue: dict[str, Any], side: str) -> dict[str, Any]:
    participant, dialogue_id = dialogue["participant_info"][side], dialogue["dialogue_id"]
    item_values = ", ".join(
        f"{participant['value2issue'][rank]} {points}" for rank, points in POINTS.items()
    )
    task = (
        f"Split 3 Food, 3 Water and 3 Firewood with another camper. Points for each: {item_values}."
    )
    messages = [
        {
            "role": "assistant" if message["id"] == side else "user",
            "content": format_message(message),
        }
        for message in dialogue["chat_logs"]
    ]
    return {
        "id": f"{dialogue_id}-{side[-1]}",
        "group": str(dialogue_id),
        "messages": [{"role": "system", "content": task}, *messages],
        "reward": participant["outcomes"]["points_scored"],
        "satisfaction": participant["outcomes"]["satisfaction"],
    }


if __name__ == "__main__":
    for dialogue in json.loads(Path(sys.argv[1]).read_bytes()):
        for side in sorted(dialogue["participant_info"]):
            print(json.dumps(build_episode(dialogue, side)))

"""tau-bench's tool-calling episodes through a few steps of every stage, and what was trained."""

import json

import numpy as np
from projects import create_parser, open_project

from gametape.logs.store import load_episodes
from gametape.models.loading.tokenizer import load_chat_format
from gametape.models.settings import ModelSettings
from gametape.pipeline import paths
from gametape.tokens.layout import Layout
from gametape.tokens.store import load_turns

FEW = {"batch_size": 1, "max_steps": 2, "checks": 1}
HEADS = {"cache_gb": 1e-4, "heads": {"max_steps": 20, "checks": 1}}
ROW_TOKENS = 8192
SHORT_RUN = {
    "methods": ["archer"],
    "env": {"name": None},
    "sft": {"fit": FEW},
    "critic": HEADS | {"text_encoder": None, "joint": FEW},
    "archer": HEADS | {"actor": FEW},
    "decoding": {"max_new_tokens": 32},
}
DATA = {
    "fields": {"messages": "traj", "group": "task_id"},
    "validation_share": 0.02,
    "test_share": 0.02,
}


def main() -> None:
    parser = create_parser(__doc__, seeds=[0], data="tau_airline.jsonl")
    given = parser.parse_args()
    if not given.data:
        parser.error("--data is needed")
    data = DATA | {"path": str(given.data.resolve() / "tau_airline.jsonl")}

    with open_project("helpdesk", given.keep) as airline:
        airline.reproduce(SHORT_RUN | {"data": data, "seed": given.seeds[0]}, "promote")
        stored = airline.folder / paths.REWARDS / paths.EPISODES
        episodes = [e for split in ("train", "validation") for e in load_episodes(stored, split)]
        turns = load_turns(airline.folder / paths.TOKENIZE / paths.TURNS)
        chat, _ = load_chat_format(ModelSettings())

        actions = turns.get_actions(turns.rows)
        cuts = np.cumsum(turns.get_reply_lengths(turns.rows))[:-1]
        trained = [chat.tokenizer.decode(tokens) for tokens in np.split(actions.token, cuts)]
        replies = [episode.messages[i] for episode in episodes for i in episode.turns]
        calls = [
            call["function"]["name"] in text
            for reply, text in zip(replies, trained, strict=True)
            for call in reply.get("tool_calls") or ()
        ]
        # Short results, such as a price, are rightly repeated by the assistant.
        results = {m["content"] for e in episodes for m in e.messages if m["role"] == "tool"}
        results, everything = {text for text in results if len(text) > 100}, "\n".join(trained)

        layout, system = Layout(True, ROW_TOKENS), episodes[0].messages[0]["content"]
        rows = [
            layout.build_batch(turns.tree, turns.last[own])
            for own in layout.split_batches(turns.tree, turns.last)
        ]
        prompts = [chat.tokenizer.decode(row.tokens[0]).count(system.strip()) for row in rows]
        figures = {
            "seconds": round(airline.seconds),
            "tool_calls": len(calls),
            "tool_calls_trained": sum(calls),
            "long_tool_results": len(results),
            "tool_results_trained": sum(text in everything for text in results),
            "episodes": len(episodes),
            "rows": len(rows),
            "system_prompts_in_a_row": sorted(set(prompts)),
            "tokens_computed": sum(row.tokens.numel() for row in rows),
            "tokens_turn_by_turn": int((turns.tree.get_depths(turns.last) + 1).sum()),
        }
    print(*(f"{name:<26}{value}" for name, value in figures.items()), sep="\n")
    print(json.dumps(figures))


if __name__ == "__main__":
    main()

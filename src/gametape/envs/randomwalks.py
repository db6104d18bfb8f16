"""Shortest paths in a directed graph, from random walks: the example task of trlx's ILQL."""

import random
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from string import ascii_lowercase
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from gametape.envs.env import Env, Script, Step
from gametape.episode import Conversation, Message, Policy
from gametape.errors import GametapeError

Letter = Annotated[str, Field(pattern=r"^\S$")]


class GraphFile(BaseModel):
    goal: Letter
    max_nodes: int = Field(ge=3)
    edges: dict[Letter, str]
    """Each node's successors, as one string."""


@dataclass(frozen=True)
class _Graph:
    file: GraphFile
    shortest_paths: dict[str, str]
    """For each start node, a shortest path to the goal, including the start node."""


class RandomWalks(Env):
    """The prompt is a start node, and the reply is the rest of a walk. Seeds cycle through starts.

    The reward is 1 for a shortest path to the goal, and decreases linearly to 0 at `max_nodes`. It
    is 0 for an illegal or unfinished walk. `graph` is a JSON file; `separator` goes between nodes.
    """

    def __init__(self, seed: int, graph: str | None = None, separator: str = " ") -> None:
        if not isinstance(separator, str) or separator.strip():
            raise GametapeError(
                f"env.options.separator: must be a space, or '' for none; got {separator!r}"
            )
        self._graph, self._separator = _load_graph(graph), separator
        starts = sorted(self._graph.shortest_paths)
        self._start = starts[seed % len(starts)]
        self._messages: list[Message] = [{"role": "user", "content": self._start}]

    def view(self, seat: int) -> Conversation:
        return Conversation(list(self._messages))

    def step(self, reply: str) -> Step:
        self._messages.append({"role": "assistant", "content": reply})
        file = self._graph.file
        prefix, goal, _ = (self._start + "".join(reply.split())).partition(file.goal)
        walk = prefix + goal
        is_legal = all(walk[i + 1] in file.edges.get(walk[i], "") for i in range(len(walk) - 1))
        unused_nodes = max(0, file.max_nodes - len(walk)) if is_legal and goal else 0
        max_unused_nodes = file.max_nodes - len(self._graph.shortest_paths[self._start])
        return Step([unused_nodes / max_unused_nodes], terminated=True)

    def logging_policy(self, seed: int) -> Policy:
        rng, file = random.Random(f"walker {seed}"), self._graph.file

        def sample_walk(conversation: Conversation) -> str:
            walk = conversation.messages[0]["content"]
            while walk[-1] != file.goal and file.edges.get(walk[-1]) and len(walk) < file.max_nodes:
                walk += rng.choice(file.edges[walk[-1]])
            return self._separator.join(walk[1:])

        return Script(sample_walk)

    def optimal_policy(self) -> Policy:
        shortest_paths = self._graph.shortest_paths
        return Script(
            lambda view: self._separator.join(shortest_paths[view.messages[0]["content"]][1:])
        )


@cache
def _load_graph(path: str | None) -> _Graph:
    file = _read_graph_file(path) if path else _create_default_graph()
    shortest_paths, queue = {file.goal: file.goal}, [file.goal]
    for reached in queue:  # breadth-first search along reversed edges
        for node, successors in file.edges.items():
            if reached in successors and node not in shortest_paths:
                shortest_paths[node] = node + shortest_paths[reached]
                queue.append(node)
    starts = {node: walk for node, walk in shortest_paths.items() if 1 < len(walk) < file.max_nodes}
    if not starts:
        raise GametapeError(
            f"env.options.graph: in '{path}', no walk reaches the goal with fewer nodes than "
            f"max_nodes ({file.max_nodes})"
        )
    return _Graph(file, starts)


def _read_graph_file(path: str) -> GraphFile:
    try:
        return GraphFile.model_validate_json(Path(path).read_text("utf-8-sig"))
    except (OSError, UnicodeError) as error:
        raise GametapeError(f"env.options.graph: cannot read '{path}' as UTF-8: {error}") from error
    except ValidationError as error:
        first_error = error.errors()[0]
        location = "".join(f"{key}: " for key in first_error["loc"])
        raise GametapeError(
            f"env.options.graph: in '{path}', {location}{first_error['msg']}"
        ) from error


def _create_default_graph() -> GraphFile:
    rng, nodes = random.Random(0), ascii_lowercase[:21]
    edges = {node: "".join(rng.sample(nodes.replace(node, ""), 3)) for node in nodes[1:]}
    return GraphFile(goal="a", max_nodes=10, edges=edges)

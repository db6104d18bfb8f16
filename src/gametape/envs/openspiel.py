"""A text interface to OpenSpiel's sequential two-player games."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import islice
from typing import Any

from gametape.envs.env import Step
from gametape.envs.game import Decision, Game, Move, Solver
from gametape.errors import GametapeError

try:
    import pyspiel
except ImportError as error:
    raise GametapeError("this game needs OpenSpiel: pip install 'gametape[games]'") from error

# A solver visits every history, and runs the model on every decision.
MAX_HISTORIES = 20_000


class NamedMove(Move):
    move: str


class OpenSpiel(Game):
    """A seat observes OpenSpiel's strings for its information state and its legal moves."""

    roles = {"first": NamedMove, "second": NamedMove}

    def __init__(self, seed: int, game: str) -> None:
        super().__init__(seed)
        self._game = _load_game(game)
        self.penalty = self._game.max_utility() - self._game.min_utility()
        self.state = self._game.new_initial_state()
        self._resolve_chance_nodes()

    def turn(self) -> int:
        return self.state.current_player()

    def rules(self, seat: int) -> str:
        name = self._game.get_type().long_name
        return f'You move {list(self.roles)[seat]} in {name}. Reply as {{"move":"..."}}.'

    def observe(self) -> str:
        moves = ", ".join(move.move for move in self.legal_moves())
        return f"{self.state.information_state_string()}\nMoves: {moves}"

    def legal_moves(self) -> list[NamedMove]:
        state = self.state
        return [_create_move(state.action_to_string(action)) for action in state.legal_actions()]

    def apply(self, move: NamedMove) -> Step:
        self.state.apply_action(self.state.legal_actions()[self.legal_moves().index(move)])
        self._resolve_chance_nodes()
        terminated = self.state.is_terminal()
        return Step(self.state.returns() if terminated else [0.0, 0.0], terminated=terminated)

    def solver(self) -> Solver | None:
        utility_type = self._game.get_type().utility
        if utility_type not in (utility_type.ZERO_SUM, utility_type.CONSTANT_SUM):
            return None
        histories = list(
            islice(_iterate_histories(self._game.new_initial_state()), MAX_HISTORIES + 1)
        )
        if len(histories) > MAX_HISTORIES:
            return None
        return _Solver(self._game, histories, self._replay_history)

    def _resolve_chance_nodes(self) -> None:
        while self.state.is_chance_node():
            self.state.apply_action(self._sample_chance_action())

    def _sample_chance_action(self) -> int:
        return self.luck.choices(*zip(*self.state.chance_outcomes(), strict=True))[0]

    def _replay_history(self, history: Sequence[Any]) -> "OpenSpiel":
        """Return a game that has played `history`, including both seats' conversations."""
        game = object.__new__(type(self))
        chance_actions = (item.action for item in history if item.player == pyspiel.PlayerId.CHANCE)
        vars(game)["_sample_chance_action"] = partial(next, chance_actions)
        OpenSpiel.__init__(game, 0, str(self._game))
        for action in (item.action for item in history if item.player >= 0):
            game.step(game.legal_moves()[game.state.legal_actions().index(action)].text)
        return game


class Kuhn(OpenSpiel):
    """Kuhn poker: three cards, one per player, and one betting round."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed, "kuhn_poker")

    def observe(self) -> str:
        card, *moves = self.state.information_state_string()
        opponent_move_text = (
            {"p": "The other passes. ", "b": "The other bets. "}[moves[-1]] if moves else ""
        )
        return (
            f"{opponent_move_text}Pass or Bet? You hold the {('jack', 'queen', 'king')[int(card)]}"
        )


class _Solver:
    def __init__(
        self, game: Any, histories: Sequence[Any], replay_history: Callable[[Any], OpenSpiel]
    ) -> None:
        self._game, self.decisions = game, list[Decision]()
        self._actions: dict[str, list[int]] = {}
        index_by_view: dict[str, int] = {}
        for replayed_game in map(replay_history, histories):
            if (key := replayed_game.state.information_state_string()) in self._actions:
                continue
            self._actions[key] = replayed_game.state.legal_actions()
            seat = replayed_game.turn()
            view = replayed_game.view(seat)
            replies, path = [move.text for move in replayed_game.legal_moves()], []
            if (parent_index := index_by_view.get(repr(view.messages[:-2]))) is not None:
                parent = self.decisions[parent_index]
                reply_index = parent.replies.index(view.messages[-2]["content"])
                path = [*parent.path, (parent_index, reply_index)]
            uniform_probabilities = [1 / len(replies)] * len(replies)
            index_by_view[repr(view.messages)] = len(self.decisions)
            self.decisions.append(Decision(seat, view, replies, uniform_probabilities, path))

    def exploitability(self, probabilities: Sequence[Sequence[float]]) -> float:
        rows = zip(self._actions.items(), probabilities, strict=True)
        policy_table = {key: list(zip(actions, row, strict=True)) for (key, actions), row in rows}
        return pyspiel.exploitability(self._game, policy_table)


@cache
def _load_game(name: str) -> Any:
    if name.partition("(")[0] not in pyspiel.registered_names():
        raise GametapeError(f"env.options.game: OpenSpiel has no game '{name}'")
    try:
        game = pyspiel.load_game(name)
    except pyspiel.SpielError as error:
        raise GametapeError(f"env.options.game: {error}") from error
    game_type = game.get_type()
    if not (
        game.num_players() == 2
        and game_type.dynamics == game_type.dynamics.SEQUENTIAL
        and game_type.provides_information_state_string
    ):
        raise GametapeError(
            f"env.options.game: '{name}' must have two players who take turns, and must "
            "provide information state strings"
        )
    return game


@cache
def _create_move(name: str) -> NamedMove:
    return NamedMove(move=name)


def _iterate_histories(root: Any) -> Iterator[Any]:
    """Yield the history of every player node under `root`, parents before children."""
    pending_states = [root]
    while pending_states:
        if (state := pending_states.pop()).is_player_node():
            yield state.full_history()
        pending_states.extend(state.child(action) for action in state.legal_actions())

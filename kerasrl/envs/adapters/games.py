"""A turn-based PettingZoo game as `Copies`. The learner takes one seat, and opponents the rest.

So a step runs from the learner's move to its own next turn, with every reward in between.
"""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from kerasrl.base.types import Nest, State
from kerasrl.envs import signals
from kerasrl.envs.adapters.copies import EnvList, Step
from kerasrl.envs.adapters.first_reset import Expected, for_one_agent
from kerasrl.envs.adapters.mask_method import MasksOfTurns, method_of
from kerasrl.envs.adapters.metric_names import Reported
from kerasrl.envs.adapters.reading import Reader, one_number
from kerasrl.envs.adapters.snapshots import snapshot
from kerasrl.spaces import tree
from kerasrl.spaces.columns import Arrays

RESULTS = ("win_rate", "draw_rate", "loss_rate")
_MOST_MOVES_OF_OTHERS = 100_000  # in a row


class Turn(NamedTuple):
    """What an opponent is given."""

    observation: Nest  # the game's own
    view: Arrays  # the same as one row, with any mask
    memory: Arrays  # that seat's, empty as a game begins. The opponent may change it
    rng: np.random.Generator


class Opponents(Protocol):
    learn_too: bool  # so that the learner's return says nothing of its progress

    def draw(self, rng: np.random.Generator) -> int:
        """Who plays the other seats in a new game."""

    def move(self, who: int, turn: Turn) -> list[np.ndarray]:
        """The leaves of an action."""

    def report(self, who: int, score: float) -> None:
        """The learner's share of wins over the other seats, with draws as ½."""


@dataclasses.dataclass
class _Game:
    seed: int  # which gives the deal, the learner's seat and the opponents' choices
    rng: np.random.Generator
    opponent: int
    learner: Hashable
    is_redealt: bool
    returns: dict[Hashable, float]  # of the seats that have been in it
    memories: list[Arrays]  # by seat
    lingering: set[Hashable] = dataclasses.field(default_factory=set)  # out, but in `env.agents`
    moves: list[list[np.ndarray]] = dataclasses.field(default_factory=list)  # of every seat
    ending: tuple[bool, bool] | None = None  # the learner's terminated and truncated
    info: dict[str, Any] = dataclasses.field(default_factory=dict)  # its last


def is_game(env: object) -> bool:
    """Whether it has PettingZoo's AEC interface."""
    return hasattr(env, "possible_agents") and hasattr(env, "agent_iter")


class GameCopies(EnvList):
    keeps_score = reports_figures = True
    reported_figures: Iterable[str] = tuple(map(Reported, RESULTS))
    opponents: Opponents | None = None  # set before the first `reset`

    def __init__(self, envs: Sequence[Any], expected: Expected) -> None:
        self._seats = list(envs[0].possible_agents)
        if expected.asks_for_masks(*_spaces(envs[0])):
            envs = [MasksOfTurns(env, own) if (own := method_of(env)) else env for env in envs]

        def reset(seed: int | None) -> tuple[Nest, dict[str, Any]]:
            envs[0].reset(seed=seed)
            observation, *_, info = envs[0].last()
            return observation, info

        super().__init__(envs, for_one_agent(reset, _spaces(envs[0]), expected))
        self._reader, self._games = Reader(self.task, expected.masks), dict[int, _Game]()
        self.after_move: Callable[[], None] = lambda: None  # and after the deal

    def reset_one(self, copy: int, view: Arrays, seed: int | None) -> None:
        seed = int(self._games[copy].rng.integers(2**30)) if seed is None else seed
        self._deal(copy, seed)
        self._play_on(copy, view)  # what it earns before its first move is no move's doing
        if self._games[copy].learner not in self._games[copy].returns:
            # Only the game's end shows that a seat was not dealt in, since it might join late.
            self._deal(copy, seed, is_redealt=True)
            self._play_on(copy, view)

    def step_one(self, copy: int, action: Sequence[np.ndarray], step: Step) -> None:
        game = self._games[copy]
        if game.ending is None:
            self._move(copy, list(action))
            step.reward[copy] = self._play_on(copy, step.next_view)
        else:  # it was over before the learner's first turn
            step.real = np.ones(self.count, bool) if step.real is None else step.real
            step.real[copy] = False
            self._show_anything(step.next_view, copy)
        if game.ending is not None:
            step.terminated[copy], step.truncated[copy] = game.ending
            step.end(copy, self._result(game))

    def keep_journals(self) -> None:
        """A game's moves are always kept."""

    def journals(self) -> list[State]:
        return [
            {"seed": g.seed, "rng": g.rng.bit_generator.state, "opponent": g.opponent}
            | {"memories": g.memories, "moves": [list(map(np.asarray, m)) for m in g.moves]}
            | ({"redealt": True} if g.is_redealt else {})
            for _, g in sorted(self._games.items())
        ]

    def _retrace_one(self, copy: int, journal: State | None, saved: Arrays) -> bool:
        if journal is None:
            return False
        game = self._deal(copy, journal["seed"], "redealt" in journal)
        view, moves = self.blank_view(), journal["moves"]
        game.opponent, game.memories = journal["opponent"], journal["memories"]
        game.rng.bit_generator.state = journal["rng"]
        for move in moves:
            if self._next_turn(copy, view)[0] is None:
                return False
            self._move(copy, [leaf[()] for leaf in move])
        self._play_on(copy, view)
        is_same = all(np.array_equal(view[name][copy], saved[name][copy]) for name in view)
        return is_same and len(game.moves) == len(moves)

    def _deal(self, copy: int, seed: int, is_redealt: bool = False) -> _Game:
        assert self.opponents is not None
        self.sources[copy].reset(seed=seed) if copy else self.first_reset(seed)
        rng = np.random.default_rng([seed, 1])  # apart from the env's own stream of that seed
        dealt, opponent = self.sources[copy].agents, self.opponents.draw(rng)
        seats = [seat for seat in self._seats if seat in dealt or not is_redealt]
        if not seats:
            raise ValueError("The game has no player after its `reset`. List them in `agents`.")
        returns, memories = dict.fromkeys(dealt, 0.0), [Arrays() for _ in self._seats]
        learner = seats[seed % len(seats)]
        self._games[copy] = _Game(seed, rng, opponent, learner, is_redealt, returns, memories)
        self.after_move()
        return self._games[copy]

    def _move(self, copy: int, leaves: list[np.ndarray]) -> None:
        self._games[copy].moves.append(leaves)
        self.sources[copy].step(self.task.nest_action([leaf.copy() for leaf in leaves]))
        self.after_move()

    def _play_on(self, copy: int, view: Arrays) -> float:
        """Up to the learner's turn, or if it is out, to the game's end. Returns its reward."""
        assert self.opponents is not None
        game, learner = self._games[copy], self._games[copy].learner
        before, is_first = game.returns.get(learner, 0.0), not game.moves
        for _ in range(_MOST_MOVES_OF_OTHERS):
            seat, observation, info = self._next_turn(copy, view)
            if seat is None or seat == learner:
                break
            seen = {name: column.zeros(1) for name, column in self.task.view_columns.items()}
            self._reader.write(seen, 0, observation, info)
            turn = Turn(observation, seen, game.memories[self._seats.index(seat)], game.rng)
            self._move(copy, self.opponents.move(game.opponent, turn))
        else:
            raise ValueError(
                f"The other players made {_MOST_MOVES_OF_OTHERS:,} moves with no turn for "
                f"{learner} and no end. Truncate the game after some number of moves."
            )
        if seat is None:
            game.ending = game.ending or (True, False)  # it was removed without a last turn
            if is_first:
                self._show_anything(view, copy)
        return game.returns.get(learner, 0.0) - before

    def _next_turn(self, copy: int, view: Arrays) -> tuple[Hashable, Nest, dict[str, Any]]:
        """The seat to move, or None at the end. It sees off those who are out on the way.

        What the learner is shown goes into `view`.
        """
        env, game, idle = self.sources[copy], self._games[copy], 0
        while not game.lingering.issuperset(env.agents):
            seat = env.agent_selection
            observation, reward, terminated, truncated, info = env.last()
            is_out, is_learner = terminated or truncated, seat == game.learner
            if is_out and seat in game.lingering:
                if (idle := idle + 1) > len(self._seats) ** 2:
                    raise ValueError(
                        f"The game has ended {seat}, but keeps it in `agents` and gives no other "
                        "player a turn. Make `step(None)` remove it, as `_was_dead_step` does."
                    )
                env.step(None)
                continue
            game.lingering.discard(seat)
            game.returns[seat] = game.returns.get(seat, 0.0) + one_number(reward)
            if is_learner:
                self._reader.write(view, copy, observation, info)
            if not is_out:
                return seat, observation, info
            if is_learner:
                game.ending, game.info = (bool(terminated), bool(truncated)), snapshot(dict(info))
            env.step(None)
            game.lingering.update({seat}.intersection(env.agents))
        return None, (), {}

    def _show_anything(self, view: Arrays, copy: int) -> None:
        """The collector acts in every copy, though this one's action is not used."""
        for leaf in self.task.leaves:
            first = tree.choices(leaf.space)[1].reshape(leaf.column.shape) if leaf.is_coded else 0
            view[leaf.name][copy] = first
        if self.task.mask_source:
            view[self.task.mask_name][copy] = True

    def _result(self, game: _Game) -> dict[str, Any]:
        assert self.opponents is not None
        others = dict(game.returns)
        own = others.pop(game.learner)
        margins = np.sign([own - other for other in others.values()] or [0.0])
        self.opponents.report(game.opponent, float(0.5 + 0.5 * margins.mean()))
        self.reports_success |= "is_success" in game.info
        figures = {name: float(margins.min() == 1 - i) for i, name in enumerate(RESULTS)}
        figures |= game.info.get(signals.FIGURES, {})
        return game.info | {signals.RETURN: own, signals.FIGURES: figures}


def _spaces(env: Any) -> tuple[Any, Any]:
    first, *others = env.possible_agents
    for seat in others:
        for read in (env.observation_space, env.action_space):
            if read(seat) != read(first):
                raise ValueError(
                    f"One agent controls every player, but {first} has the space {read(first)} and "
                    f"{seat} has {read(seat)}. Pad them to be alike with a wrapper, or if they act "
                    "at once, use a multi-agent algorithm such as kerasrl.multiagent.MAPPO."
                )
    return env.observation_space(first), env.action_space(first)

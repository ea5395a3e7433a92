"""Self-play, cooperative teams, sets and graphs, each against a known answer or a control.

    python -m benchmarks.games                       # every case on seeds 0 to 2
    python -m benchmarks.games kuhn --seeds 10 11    # runs on other seeds are printed, not kept

Results are kept in benchmarks/results/games, and a run that is there is not made again.
"""

import functools

import numpy as np

import kerasrl
from benchmarks import game_envs, keeping
from kerasrl.callbacks import SelfPlay
from kerasrl.exploration import EpsilonGreedy
from kerasrl.multiagent import MAPPO, QMIX, VDN

FORAGING = "lbforaging:Foraging-5x5-2p-1f-coop-v3"


def trained(agent, env, steps, **options):
    agent.fit(env, steps, verbose=0, **options)
    return agent


def tic_tac_toe(kind, steps, seed, **settings):
    from pettingzoo.classic import tictactoe_v3

    agent = trained(kind(seed=seed, **settings), tictactoe_v3.env, steps)
    lost = agent.evaluate(tictactoe_v3.env, 1000, seed=0)["loss_rate"]
    return {"lost to random": lost, "losing lines": sum(game_envs.losing_lines(agent.act))}


def connect_four(steps, seed, **settings):
    from pettingzoo.classic import connect_four_v3

    env = connect_four_v3.env
    agent = trained(kerasrl.auto(env, steps, seed=seed, **settings), env, steps)
    opponents = {"random": "random", "one move ahead": game_envs.one_move_ahead(seed)}
    return {
        f"won against {name}": agent.evaluate(env, 500, seed=0, opponent=opponent)["win_rate"]
        for name, opponent in opponents.items()
    }


def kuhn(steps, seed, **settings):
    def strategy(agent):
        return agent.action_probabilities(np.arange(12))[:, 1]

    pool = SelfPlay()
    trained(kerasrl.PPO(seed=seed, **settings), game_envs.Kuhn, steps, callbacks=[pool])
    alone = trained(kerasrl.PPO(seed=seed, **settings), game_envs.Kuhn, steps)
    mixture = [strategy(pool.agent(index)) for index in range(len(pool.pool))]
    return {
        "the pool's mixture": game_envs.exploitability(mixture),
        "latest self alone": game_envs.exploitability([strategy(alone)]),
    }


def team_return(kind, env, steps, seed, episodes=200, **settings):
    """Summed over the agents."""
    team = trained(kind(seed=seed, **settings), env, steps)
    return team.evaluate(env, episodes, seed=0)["return"] * len(team.task.agents)


def two_step(steps, seed):
    at_random = {"exploration": EpsilonGreedy(1.0), "episodes": 1}
    return {
        kind.__name__: team_return(kind, game_envs.TwoStep, steps, seed, **at_random)
        for kind in (QMIX, VDN)
    }


def foraging(kind, steps, seed, **settings):
    return {"return": team_return(kind, FORAGING, steps, seed, num_envs=8, **settings)}


def memory(kind, steps, seed):
    return {
        name: team_return(kind, game_envs.SharedCue, steps, seed, recurrent=recurrent)
        for name, recurrent in (("with", True), ("without", False))
    }


def sizes(task, steps, seed):
    env = functools.partial(task, range(3, 9))
    agent = trained(kerasrl.auto(env, steps, seed=seed), env, steps)
    return {
        f"right at {each.start} to {each.stop - 1}": agent.evaluate(task(each), 500)["return"]
        for each in (range(3, 9), range(16, 33))
    }


# By name: the function, what it takes before the steps, and the steps.
CASES = {
    "tic-tac-toe-PPO": (tic_tac_toe, kerasrl.PPO, 200_000),
    "tic-tac-toe-DQN": (tic_tac_toe, kerasrl.DQN, 250_000),
    "connect-four": (connect_four, 650_000),
    "kuhn": (kuhn, 100_000),
    "two-step": (two_step, 20_000),
    "foraging-MAPPO": (foraging, MAPPO, 100_000),
    "memory-QMIX": (memory, QMIX, 6000),
    "set": (sizes, game_envs.Dearest, 8000),
    "queue": (sizes, game_envs.Foremost, 8000),
    "graph": (sizes, game_envs.Neighbours, 3000),
}

if __name__ == "__main__":
    keeping.main("games", CASES, __doc__)

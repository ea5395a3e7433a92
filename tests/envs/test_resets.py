"""An env that goes through a list of scenarios loses none to a reset that no step follows."""

import pytest
from gymnasium.vector import AutoresetMode

from kerasrl.envs.adapters import opening
from tests.tiny import fit, tiny
from tests.toys.envs import FORMS, Scenarios, in_form


@pytest.mark.parametrize("mode", [None, AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED])
def test_evaluations_go_through_the_scenarios_in_turn(agent, mode):
    env, episodes = in_form(mode, Scenarios), 3 if mode is None else 6
    assert [agent.evaluate(env, episodes)["return"] for _ in range(2)] == [2, 5]


@pytest.mark.filterwarnings("ignore:Nothing has been learned")
@pytest.mark.parametrize("masks", [False, True])
@pytest.mark.parametrize("mode", FORMS)
def test_a_new_agent_starts_with_the_first_scenario(mode, masks):
    def env():
        return in_form(mode, lambda: Scenarios(masks), count=1)

    assert tiny("DQN").evaluate(env(), 1, seed=3)["return"] == 1
    assert fit(tiny("DQN", run_eagerly=True), env(), 3)["return"] == [2]


def test_copies_start_only_the_episodes_that_count(agent):
    envs = [Scenarios(), Scenarios()]
    envs[1].length = 4
    agent.evaluate(iter(envs).__next__, 3, num_envs=2, seed=10)
    assert [(env.seeds, len(env.actions)) for env in envs] == [([10, 12], 2), ([11], 4)]


def test_fit_and_validation_of_a_built_agent_skip_none():
    agent, held_out = (
        tiny("DQN", Scenarios(True), run_eagerly=True, learning_starts=99),
        Scenarios(True),
    )
    with pytest.warns(UserWarning, match="Nothing has been learned"):
        logs = fit(
            agent, Scenarios(True), 6, epochs=2, validation_data=held_out, validation_episodes=3
        )
    assert logs["return"] == logs["val_return"] == [2, 5]
    assert set(map(int, held_out.actions)) == {1}


@pytest.mark.parametrize("mode", FORMS)
def test_the_reset_that_shows_masks_starts_the_episode_of_its_seed_only(mode):
    for seed, scenario in [(5, 0), (6, 1)]:
        env = in_form(mode, lambda: Scenarios(True))
        view = opening.as_copies([env], None, opening.Expected(True, seed=5)).reset(seed)
        assert view["observation"][0, 0] == scenario and view["mask"][0].tolist() == [False, True]


@pytest.mark.parametrize("mode", FORMS)
def test_a_built_agent_still_refuses_an_env_with_other_masks(agent, mode):
    with pytest.raises(ValueError, match="masks from nowhere, but this env has them in info"):
        agent.evaluate(in_form(mode, lambda: Scenarios(True)), 1)
    with pytest.raises(ValueError, match="masks from info, but this env has them in neither"):
        tiny("DQN", Scenarios(True)).evaluate(in_form(mode, Scenarios), 1)

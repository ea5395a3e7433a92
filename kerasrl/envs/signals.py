"""Keys of a step's `info` through which a wrapper talks to `fit` and `evaluate`."""

EXECUTED_ACTION = "executed_action"  # stored in place of the action that the policy chose
DISCARD_STEP = "discard_step"  # with truncation: this step never happened, so it is not stored
FIGURES = "episode_figures"  # a dict of numbers; those of an episode's last step are logged
RETURN = "game_return"  # where a source `keeps_score`: the episode's, with what no step earned
COST = "cost"  # of a step, which a `cost_limit` bounds the total of
EPISODE_COST = "episode_cost"  # that total, as it is stored and logged

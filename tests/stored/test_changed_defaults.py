"""Any default may change: every stored file still opens, and acts as it did."""

import copy
import dataclasses
import math
import typing
from pathlib import Path

import keras
import pytest
import tensorflow as tf

import kerasrl
from kerasrl import heads, multiagent
from kerasrl.base.settings import Settings
from kerasrl.experiments import choosing
from kerasrl.multiagent import parts
from kerasrl.options import RND, Imitation, Inheritance, Recurrent
from tests.stored import cases, make_states, on_defaults
from tests.stored.test_old_states import ARCHIVES, HERE, Stored, assert_acts, reading_all


class Joined(keras.Layer):
    def call(self, observation):
        leaves = keras.tree.flatten(observation)
        return tf.concat([tf.reshape(x, [-1, math.prod(x.shape[1:])]) for x in leaves], -1)


ON_DEFAULTS = sorted(HERE.glob("version_*/on_defaults/*.tar.xz"))
WEIGHTS_ALONE = sorted(HERE.glob("version_*/states/defaults/*.tar.xz"))
QUICK = "SAC COMA IBMAC QMIX DQN-switches MADDPG-groups TD3-table auto-team MATD3-groups"
OURS = {
    name: kind
    for name, kind in keras.saving.get_custom_objects().items()
    if name.startswith("kerasrl>") and "_Fitted" not in name
}
KINDS = [kind for kind in OURS.values() if issubclass(kind, Settings)]
AGENTS = {kind.Config: kind for kind in OURS.values() if issubclass(kind, kerasrl.Agent)}
# For a default that suggests no other value by its type.
OTHERS = {
    "bound": 1.0,
    "convolutions": ((3, 2, 1),),
    "cost_limit": 0.3,
    "critic_hidden_units": (5,),
    "curiosity": RND(),
    "deviation": 0.01,
    "encoder": Joined(),
    "ent_coef": 0.3,
    "goal_dims": (0,),
    "goal_range": 0.3,
    "groups": {"red": {"hidden_units": (3,)}},
    "head": heads.Quantile(7),
    "imitation": Imitation(),
    "inheritance": Inheritance(),
    "manager_hidden_units": (5,),
    "members": {"red": ["red_0", "red_1"]},
    "needs": (),
    "parts": (parts.TwinCritics(),),
    "plain": (parts.DeterministicActor(), parts.CentralCritic(), parts.Variance()),
    "position": (0,),
    "preset": (parts.History(),),
    "recurrent": Recurrent(units=5),
    "smallest_image": 7,
    "squash": False,
    "typical_actions": ((0.1, 0.5),),
    "use_state": False,
}
# With these changed too, no agent could be made for some case. Other classes change them.
KEPT = {
    kerasrl.DDPG: "recurrent",
    kerasrl.DQN: "noisy",
    kerasrl.SAC: "recurrent",
    kerasrl.TQC: "top_quantiles_to_drop_per_net",
    multiagent.GraphMADDPG: "preset use_state",
    multiagent.GroupMADDPG: "preset use_state",
}


def other_value(kind, name, default):
    annotation = typing.get_type_hints(kind)[name]
    if name == "activation":
        return "selu"
    if name == "needs":  # with which the settings of the needed parts change too
        return tuple(dataclasses.replace(part, **other_values(type(part))) for part in default)
    if name == "use_state" and default is False:
        return None
    if name in OTHERS:
        return OTHERS[name]
    if typing.get_origin(annotation) is typing.Literal:
        return next(each for each in typing.get_args(annotation) if each != default)
    if isinstance(default, bool):
        return not default
    if isinstance(default, int):
        return 2 * default + 2
    if isinstance(default, float):
        return default / 2 or 0.05
    return tuple(each // 8 + 1 for each in default) if isinstance(default, tuple) else default


def other_values(kind):
    """Another value of each setting, as far as the class takes them together."""
    found = {}
    for name, default in kind.defaults().items():
        if default is dataclasses.MISSING:
            return {}
        if name in ("action_masks", "hindsight", "items", "max_items"):  # they ask for certain envs
            continue
        trial = found | {name: other_value(kind, name, default)}
        try:
            AGENTS.get(kind, kind)(**trial)
        except (ValueError, TypeError):
            continue
        found = trial
    return {name: value for name, value in found.items() if value != kind.defaults()[name]}


@pytest.fixture(scope="module")
def changes():
    found = {kind: other_values(kind) for kind in KINDS}
    for kind, names in KEPT.items():
        found[kind.Config] = {k: v for k, v in found[kind.Config].items() if k not in names.split()}
    return found


@pytest.fixture
def change_defaults(changes, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def choose(*given, plain=choosing.choose):
        choice = plain(*given)
        others = {"normalize_rewards": False, "body": "residual", "hidden_units": (9,)}
        return choice._replace(settings=choice.settings | others)

    def change(*kept):
        for kind, values in changes.items():
            values = {name: value for name, value in values.items() if name not in kept}
            fields = {name: copy.copy(field) for name, field in kind.__dataclass_fields__.items()}
            for name, value in values.items():
                fields[name].default = value
            monkeypatch.setattr(kind, "__dataclass_fields__", fields)
            known = [f for f in dataclasses.fields(kind) if f.default is not dataclasses.MISSING]
            in_order = tuple(f.default for f in known if not f.kw_only)
            by_name = {f.name: f.default for f in known if f.kw_only}
            monkeypatch.setattr(kind.__init__, "__defaults__", in_order)
            monkeypatch.setattr(kind.__init__, "__kwdefaults__", by_name)
        monkeypatch.setitem(kerasrl.DDPG.table_defaults, "hidden_units", (9,))
        monkeypatch.setattr(choosing, "choose", choose)

    return change


def each(paths):
    def case(path):
        name = path.name.removesuffix(".tar.xz")
        marks = [] if name in QUICK.split() else [pytest.mark.slow]
        return pytest.param(path, id=f"{path.relative_to(HERE).parts[0]}/{name}", marks=marks)

    return pytest.mark.parametrize("path", list(map(case, paths)))


def test_every_setting_that_belongs_to_the_weights_gets_another_default(changes, change_defaults):
    def declared(kind, name):
        bases = [base for base in kind.__mro__ if name in vars(base).get("_declared", ())]
        return f"{bases[-1].__qualname__}.{name}"

    marked = {declared(kind, name) for kind in KINDS for name in kind.marked("shapes", "meaning")}
    changed = {declared(kind, name) for kind in KINDS for name in changes[kind]}
    for_one_env = {f"{name}.Config.items" for name in ("BC", "DQN", "PPO", "SAC")}
    assert marked - changed == {"Neighbours.distances", *for_one_env}
    change_defaults()
    config = multiagent.COMA().config
    assert (config.body, config.hidden_units, config.given) == ("normalized", (9, 9), ())
    assert heads.Categorical().atoms == 104


@each(ON_DEFAULTS)
def test_the_files_of_an_agent_that_left_its_settings_out(path, change_defaults):
    stored = Stored(path)
    case = on_defaults.CASES[stored.name]
    # A team has only one kind of cell, and a game has no costs.
    change_defaults(
        *{"MAPPO-recurrent": ["cell"], "auto-board": ["cost_limit"]}.get(stored.name, [])
    )
    loaded = keras.saving.load_model("agent.keras")
    stored.check(loaded)
    loaded.save_weights("today.weights.h5")
    for file, entries in ("agent", stored.expected["h5 paths"]), ("today", ["/vars/record"]):
        agent = case.agent()
        with reading_all(entries):
            agent.load_weights(f"{file}.weights.h5")
        assert cases.learned(agent)["weights"] == stored.expected["learned"]["weights"]
        assert_acts(agent, stored.expected)
    if Path("run").exists():
        case.fit(agent := case.agent())
        stored.check(agent)
        budget = {"budget": 10_000 if case.algorithm == "auto" else None}  # a resume keeps its own
        assert agent.config == loaded.config.changed(budget) or "groups" in case.settings()


@each(WEIGHTS_ALONE)
def test_weights_alone(path, change_defaults):
    stored = Stored(path)
    change_defaults()
    agent = cases.on_defaults(stored.name)
    agent.load_weights("agent.weights.h5")
    assert cases.learned(agent)["weights"] == stored.expected["learned"]["weights"]
    assert_acts(agent, stored.expected)


@each(ARCHIVES)
def test_the_files_of_a_trained_agent(path, change_defaults, request):
    stored = Stored(path)
    stored.expect_failure_on_older_keras(request)
    case, settings = stored.case, make_states.settings_of(stored.case, stored.program)
    # Items have their own networks, and a game has no costs.
    kept = ["encoder", "recurrent", "noisy"] * ("items" in settings)
    change_defaults(*kept, *["cost_limit"] * (stored.name == "PPO-self-play"))
    stored.check(stored.loaded())
    agent = case.agent(settings, stored.program, case.env())
    agent.load_weights("agent.weights.h5")
    assert cases.learned(agent)["weights"] == stored.expected["learned"]["weights"]
    assert_acts(agent, stored.expected)
    if Path("run").exists():
        agent = case.agent({}, stored.program)
        assert case.fit(agent, cases.STEPS, "run") == stored.expected["history"]
        stored.check(agent)


@pytest.mark.parametrize("path", sorted(HERE.glob("version_*/*.keras")), ids=lambda p: p.stem)
def test_the_settings_of_further_saved_agents(path, change_defaults):
    before = keras.saving.load_model(path).get_config()
    change_defaults()
    assert keras.saving.load_model(path).get_config() == before

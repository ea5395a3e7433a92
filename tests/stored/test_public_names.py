"""Every call that a release took still works, and every name that is public today is listed.

python -m tests.stored.test_public_names > tests/stored/public_names.txt
"""

import ast
import inspect
import json
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import kerasrl
from tests.stored.make_names import UNLISTED
from tests.stored.names import exported, find, is_called, meaning_of, methods

HERE = Path(__file__).parent
# Made on purpose. The changelog has the upgrade step for each.
BREAKS = {
    "kerasrl.compare: max_episode_steps was 30000 by default",
    "kerasrl.evaluate: max_episode_steps was 30000 by default",
    "Agent.evaluate: max_episode_steps was 30000 by default",
    "kerasrl.watch: max_episode_steps was 1000 by default",
    "kerasrl.multiagent.Coordination: episodes was 1 by default",
}


def released(kind):
    """The fields of each line of one kind, in the files that are never written again."""
    texts = (path.read_text("utf-8") for path in sorted(HERE.glob("version_*/public_names.txt")))
    lines = (line.split(" | ") for text in texts for line in text.splitlines())
    found = [fields for first, *fields in lines if first == kind]
    assert found
    return found


def broken_calls(pinned, function):
    """Why some call that fits the `pinned` signature would now fail, or mean something else."""
    old, today = ast.parse(f"def f{pinned}: pass").body[0].args, inspect.signature(function)
    positional = [argument.arg for argument in old.args]
    defaults = [None] * (len(positional) - len(old.defaults)) + old.defaults + old.kw_defaults
    defaults = dict(zip(positional + [a.arg for a in old.kwonlyargs], defaults, strict=True))
    now = today.parameters.values()
    in_order = [p.name for p in now if p.kind is p.POSITIONAL_OR_KEYWORD]
    by_name = {p.name: p for p in now if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    kinds = {p.kind for p in now}
    if in_order[: len(positional)] != positional or inspect.Parameter.POSITIONAL_ONLY in kinds:
        yield f"the order was {positional}"
    if old.vararg and (inspect.Parameter.VAR_POSITIONAL not in kinds or in_order != positional):
        yield f"*{old.vararg.arg} is gone or has moved"
    if old.kwarg and inspect.Parameter.VAR_KEYWORD not in kinds:
        yield f"**{old.kwarg.arg} is gone"
    yield from (f"{name} is gone" for name in defaults if name not in by_name)
    for name, parameter in by_name.items():
        default = defaults.get(name)
        if parameter.default is parameter.empty:
            if name not in defaults or default is not None:
                yield f"{name} is now required"
        elif default is not None and ast.literal_eval(default) not in (..., parameter.default):
            yield f"{name} was {ast.unparse(default)} by default"


def test_released_names_exist_and_take_the_same_calls():
    faults = []
    for name, *signature in released("name"):
        found = find(name)
        faults += [f"{name}: {why}" for old in signature for why in broken_calls(old, found)]
    assert set(faults) == BREAKS


def test_released_names_stay_in_their_all():
    names = {name for name, *_ in released("name") if name.startswith("kerasrl.")}
    assert names - set(exported()) <= set(UNLISTED)


def test_importing_kerasrl_is_enough_to_register_every_released_class():
    """In a new process, since other tests import modules that `kerasrl` itself might not."""
    code = (
        "import json, kerasrl, keras; found = keras.saving.get_custom_objects();"
        "print(json.dumps({n: f'{c.__module__}:{c.__qualname__}' for n, c in found.items()}))"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, cwd=HERE.parents[1])
    assert run.returncode == 0, run.stderr
    today = json.loads(run.stdout.splitlines()[-1])
    for name, *public_path in released("registered"):
        assert name in today
        for path in public_path:
            assert pkgutil.resolve_name(today[name]) is pkgutil.resolve_name(path), name


def test_released_commands_mean_the_same():
    for line, meaning in released("command"):
        today, meaning = meaning_of(line), json.loads(meaning)
        assert {key: today[key] for key in meaning} == meaning, line


def test_released_presets_load():
    for name, algorithm, env in released("preset"):
        preset = kerasrl.presets.load(name)
        assert (preset.algorithm.__name__, preset.env) == (algorithm, env)


@pytest.mark.parametrize(
    ("function", "breaks"),
    [
        (lambda a, b=1, *, c=2, **more: 0, False),
        (lambda a=0, b=1, c=3, *, new=None, **more: 0, False),
        (lambda b, a=1, *, c=2, **more: 0, True),
        (lambda a, *, b=1, c=2, **more: 0, True),
        (lambda a, /, b=1, *, c=2, **more: 0, True),
        (lambda a, b=2, *, c=2, **more: 0, True),
        (lambda a, b=1, *, c, **more: 0, True),
        (lambda a, b=1, **more: 0, True),
        (lambda a, b=1, *, c=2: 0, True),
        (lambda a, b=1, *, c=2, new, **more: 0, True),
    ],
)
def test_a_break_is_told_from_an_addition(function, breaks):
    assert any(broken_calls("(a, b=1, *, c=..., **more)", function)) == breaks


def arguments(value):
    """Those that may be positional, in order, then "*" and the others."""
    parameters = inspect.signature(value).parameters.values() if is_called(value) else ()
    named = sorted(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
    return [*(p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD), "*", *named]


def listing():
    found = {path: value for path, value in exported().items() if not inspect.ismodule(value)}
    found |= {f"{kind.__name__}.{name}": getattr(kind, name) for kind, name in methods()}
    return [" ".join([name, *arguments(found[name])]) for name in sorted(found)]


def test_every_name_that_is_public_today_is_listed():
    assert listing() == (HERE / "public_names.txt").read_text().splitlines()


if __name__ == "__main__":
    print(*listing(), sep="\n")

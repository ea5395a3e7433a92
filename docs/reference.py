"""An MkDocs hook that writes the API reference from the docstrings and settings as they run."""

import inspect
from pathlib import Path

from mkdocs.structure.files import File

import kerasrl
from kerasrl.base.settings import Settings

LINES = (Path(__file__).parents[1] / "tests/stored/public_names.txt").read_text().splitlines()
PINNED = {name: arguments for name, *arguments in map(str.split, LINES)}


def entry(name: str, value, level: int, prefix: str = "") -> str:
    text = f"{'#' * level} {name}\n\n"
    if PINNED[prefix + name] == ["*"] and not inspect.isfunction(value):  # users do not make one
        return f"{text}{inspect.getdoc(value)}\n\n"
    parameters = [
        p.replace(annotation=p.empty)
        for p in inspect.signature(value).parameters.values()
        if p.name != "self"
    ]
    doc = inspect.getdoc(value) or ""
    if inspect.isclass(value) and issubclass(value, Settings):
        doc += "\n\nArgs:" + "".join(f"\n    {k}: {v}" for k, v in value.docs().items())
    prose, _, arguments = doc.partition("\nArgs:")
    text += f"```text\n{name}{inspect.Signature(parameters)}\n```\n\n{prose}\n\n"
    return text + (f"```text{arguments}\n```\n\n" if arguments else "")


def section(module, prefix: str) -> str:
    members = {name: getattr(module, name) for name in module.__all__}
    modules = {name: value for name, value in members.items() if inspect.ismodule(value)}
    text = f"## {prefix}\n\n{inspect.getdoc(module)}\n\n"
    for name, value in members.items():
        if name in modules or not getattr(value, "__module__", "").startswith("kerasrl"):
            continue
        text += entry(name, value, 3, f"{prefix}.")
        for method in (each for each in PINNED if each.startswith(f"{name}.")):
            text += entry(method, getattr(value, method.partition(".")[2]), 4)
    return text + "".join(section(value, f"{prefix}.{name}") for name, value in modules.items())


def on_files(files, config):
    content = "# API reference\n\n" + section(kerasrl, "kerasrl")
    files.append(File.generated(config, "reference.md", content=content))

"""Keeps benchmarks' runs, as results/<benchmark>/<case>.json with one run for each seed."""

import argparse
import json
import time
from pathlib import Path

RESULTS = Path(__file__).parent / "results"


def recorded(benchmark, name):
    """The runs of a case, by seed."""
    path = RESULTS / benchmark / f"{name}.json"
    runs = json.loads(path.read_text()) if path.exists() else {}
    return {int(seed): run for seed, run in runs.items()}


def record(benchmark, name, runs):
    """Adds `runs`, by seed, in place of any that have those seeds."""
    path = RESULTS / benchmark / f"{name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(dict(sorted((recorded(benchmark, name) | runs).items()))) + "\n")


def run(benchmark, name, case, seed, seeds):
    """A case is a function and what it takes before the seed. Only runs on `seeds` are kept."""
    if kept := recorded(benchmark, name).get(seed):
        return kept
    (function, *arguments), began = case, time.process_time()
    found = {key: float(f"{value:.5g}") for key, value in function(*arguments, seed).items()}
    found["CPU seconds"] = round(time.process_time() - began)
    if seed in seeds:
        record(benchmark, name, {seed: found})
    return found


def row(name, runs):
    figures = (f"{key}: {', '.join(f'{each[key]:.4g}' for each in runs)}" for key in runs[0])
    return f"| {name} | {'; '.join(figures)} |"


def parser_of(doc):
    return argparse.ArgumentParser(description=doc, formatter_class=argparse.RawTextHelpFormatter)


def main(benchmark, cases, doc, seeds=(0, 1, 2), row=row):
    parser = parser_of(doc)
    parser.add_argument("cases", nargs="*", help=", ".join(cases))
    parser.add_argument("--seeds", type=int, nargs="+", default=seeds)
    options = parser.parse_args()
    for name in options.cases or cases:
        runs = [run(benchmark, name, cases[name], seed, seeds) for seed in options.seeds]
        print(row(name, runs), flush=True)

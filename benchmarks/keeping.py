"""Runs a benchmark's cases on seeds, and keeps each run, so that none is made twice."""

import argparse
import json
import time
from pathlib import Path

RESULTS = Path(__file__).parent / "results"


def run(benchmark, name, case, seed, seeds):
    """A case is a function and what it takes before the seed. Only runs on `seeds` are kept."""
    path, (function, *arguments) = RESULTS / benchmark / f"{name}.json", case

    def kept():
        return json.loads(path.read_text()) if path.exists() else {}

    if str(seed) in kept():
        return kept()[str(seed)]
    began = time.process_time()
    found = {key: float(f"{value:.5g}") for key, value in function(*arguments, seed).items()}
    found["CPU seconds"] = round(time.process_time() - began)
    if seed in seeds:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(kept() | {str(seed): found}) + "\n")
    return found


def row(name, runs):
    figures = (f"{key}: {', '.join(f'{each[key]:.4g}' for each in runs)}" for key in runs[0])
    return f"| {name} | {'; '.join(figures)} |"


def main(benchmark, cases, doc, seeds=(0, 1, 2), row=row):
    parser = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", help=", ".join(cases))
    parser.add_argument("--seeds", type=int, nargs="+", default=seeds)
    options = parser.parse_args()
    for name in options.cases or cases:
        runs = [run(benchmark, name, cases[name], seed, seeds) for seed in options.seeds]
        print(row(name, runs), flush=True)

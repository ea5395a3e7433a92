"""Scorers trained on labelled tables, beside logistic regression; and the cost of a large file.

    python benchmarks/tables.py learning
    python benchmarks/tables.py reading

`make test-slow` runs the first with one seed. The second writes a 2 GB file, and deletes it.
"""

import argparse
import json
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kerasrl
from kerasrl.envs.adapters.labelled_rows import ROWS_PER_STEP, LabelledRows, RowCopies

RESULTS = Path(__file__).parent / "results"
SEEDS = (0, 1, 2)


def breast_cancer(seed):
    """Wolberg, Street and Mangasarian's 569 tumours, from scikit-learn. Malignant is positive."""
    rows, benign = load_breast_cancer(return_X_y=True)
    return train_test_split(rows, 1 - benign, test_size=0.3, stratify=benign, random_state=seed)


def rare(seed):
    """2% positives, by the noisy sum of six of ten columns. Scales run from 0.001 to 1,000,000."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(150_000, 10))
    risk = rows[:, :6] @ [1, -1, 1, -1, 1, -1] + rng.logistic(scale=0.5, size=len(rows))
    labels = (risk > np.quantile(risk, 0.98)).astype(int)
    rows = (rows + 3) * rng.permutation(np.logspace(-3, 6, 10))
    return train_test_split(rows, labels, train_size=50_000, stratify=labels, random_state=seed)


def shuffled(seed):
    """The control: `rare`, with labels that have nothing to do with their rows."""
    train, test, *labels = rare(seed)
    return train, test, *map(np.random.default_rng(seed).permutation, labels)


def hit_rate(labels, scores):
    return float(kerasrl.metrics.HitRate(0.02)(labels, scores))


# The table, its steps, and the figure that it is judged by.
TASKS = {
    "breast_cancer": (breast_cancer, 10_000, roc_auc_score),
    "rare": (rare, 100_000, hit_rate),
    "shuffled": (shuffled, 100_000, hit_rate),
}


def run(method, task, seed):
    """The held-out score of the final model. Nothing is chosen on the held-out rows."""
    make, steps, figure = TASKS[task]
    train, test, labels, test_labels = make(seed)
    if method == "best column":
        return max(figure(test_labels, column) for column in [*test.T, *-test.T])
    if method == "logistic regression":
        model = make_pipeline(StandardScaler(), LogisticRegression()).fit(train, labels)
        return figure(test_labels, model.decision_function(test))
    agent = getattr(kerasrl, method)(seed=seed)
    agent.fit(LabelledRows(train, labels), steps, verbose=0)
    return figure(test_labels, agent.predict(test).ravel())


def learning():
    results = {task: {} for task in TASKS}
    for task in TASKS:
        for method in ("best column", "logistic regression", "DDPG", "TD3"):
            began = time.process_time()
            scores = [round(float(run(method, task, seed)), 4) for seed in SEEDS]
            seconds = round((time.process_time() - began) / len(SEEDS), 2)
            results[task][method] = {"scores": scores, "cpu_seconds": seconds}
            print(f"{task}, {method}: {median(scores)} {scores}, {seconds} s each", flush=True)
    return results


def write_csv(path, size):
    """30 features and a label, as one block of 20,000 random rows over and over."""
    rng = np.random.default_rng(0)
    rows = zip(rng.normal(0, 100, (20_000, 30)), rng.random(20_000) < 0.02, strict=True)
    block = "".join(f"{','.join(f'{x:.4f}' for x in row)},{label:d}\n" for row, label in rows)
    with path.open("w") as file:
        file.write(",".join([*(f"x{column}" for column in range(30)), "label\n"]))
        for _ in range(-(-size // len(block))):
            file.write(block)


def one_pass(path):
    """Reads the file, then steps through all of its rows, shuffled, as `fit` does."""
    before, began = psutil.Process().memory_info().rss, time.process_time()
    table = LabelledRows(path, "label")
    read = time.process_time()
    copies, scores = RowCopies(table, ROWS_PER_STEP), np.full((ROWS_PER_STEP, 1), 0.5)
    copies.reset(0)
    for _ in range(-(-table.num_rows // ROWS_PER_STEP)):
        copies.step([scores])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if psutil.MACOS else 1024)
    return {
        "file_mb": round(path.stat().st_size / 1e6),
        "rows": table.num_rows,
        "reading_cpu_seconds": round(read - began, 2),
        "stepping_cpu_seconds": round(time.process_time() - read, 2),
        "added_mb": round((peak - before) / 1e6),
    }


def reading():
    results = []
    for size in (200_000_000, 2_000_000_000):
        with tempfile.TemporaryDirectory() as folder:
            write_csv(path := Path(folder, "table.csv"), size)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                results.append(fresh.submit(one_pass, path).result())
        print(results[-1], flush=True)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["learning", "reading"])
    part = parser.parse_args().part
    results = learning() if part == "learning" else reading()
    (RESULTS / f"tables-{part}.json").write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    main()

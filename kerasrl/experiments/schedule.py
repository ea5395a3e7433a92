"""Decides which runs are taken from a directory, which from other processes, and which run here.

Nothing from elsewhere counts until this process has checked it: its factory must make the same
agent, and its env must reproduce the run's tape. What cannot be checked is trained here.
"""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import as_completed
from pathlib import Path
from typing import TypeAlias

from kerasrl.base.types import State
from kerasrl.experiments import store
from kerasrl.experiments.origin import Origin
from kerasrl.experiments.processes import DIED, Processes, packed
from kerasrl.experiments.runs import OTHER_AGENT, Outcome, Run

Key: TypeAlias = tuple[str, int]  # a candidate's name, and a seed


class Schedule:
    """`origins` has the runs that train. A fixed policy is played anew, in this process."""

    def __init__(
        self,
        runs: Mapping[Key, Run],
        origins: Mapping[Key, Origin],
        directory: Path | None,
        processes: int,
        verify: bool,
    ) -> None:
        by_seed = sorted(runs, key=lambda key: (key in origins, key[1]))
        self._left, self._origins = {key: runs[key] for key in by_seed}, origins
        self._processes, self._verify, self._said = processes, verify, set[str]()
        self._slots = {
            key: store.Slot(directory, *key, store.identity(origin.digest, runs[key].terms))
            for key, origin in origins.items()
            if directory
        }

    def stored(self) -> dict[Key, Outcome]:
        found = {}
        for key, slot in self._slots.items():
            outcome, change = slot.finished(functools.partial(self._stands, key))
            if outcome:
                found[key] = outcome
                del self._left[key]
            elif change and not (change == "the env" and self._unknown(key)):
                self._say(
                    f"{slot.directory} holds runs of {key[0]!r} that differ in {change}. They are "
                    "kept, and new ones are trained."
                    + " An env must be deterministic given its seed for its runs to be reused."
                    * (change == "the env")
                )
        return found

    def remaining(self) -> Generator[tuple[Key, Outcome], None, None]:
        away = [
            k for k in self._left if self._processes and k in self._origins and not self._unknown(k)
        ]
        with Processes(max(self._processes, 1)) as pool:
            sent = {key: dataclasses.replace(self._placed(key), is_away=True) for key in away}
            futures = {
                pool.submit(packed(run), functools.partial(self._keep, key, run)): key
                for key, run in sent.items()
            }
            yield from ((key, self._here(key)) for key in self._left if key not in sent)
            for future in as_completed(futures):
                key, outcome = futures.pop(future), future.result()
                if not self._holds(key, outcome):
                    self._say(
                        f"Another process did not have the same env or agent for {key[0]!r}, as "
                        "when a script sets a module's values, or an env is not deterministic "
                        "given its seed. So the remaining runs are trained in this process."
                    )
                    break
                if self._verify and outcome.error and outcome.error != DIED:
                    outcome = self._here(key)  # that process may have lacked what the script set
                del sent[key]
                yield key, outcome
        for key, run in sent.items():
            stands = functools.partial(self._stands, key)
            kept = self._slots[key].finished(stands)[0] if self._slots else None
            if kept is None:
                again = self._placed(key)
                if run.scratch and run.scratch != again.scratch:
                    store.discard(run.scratch)
                kept = self._keep(key, again, again())
            yield key, kept

    def _here(self, key: Key) -> Outcome:
        run = self._placed(key)
        return self._keep(key, run, run())

    def _placed(self, key: Key) -> Run:
        if key not in self._origins:
            return self._left[key]
        stands = functools.partial(self._stands, key)
        scratch = self._slots[key].scratch(stands) if self._slots else None
        return dataclasses.replace(
            self._left[key], scratch=scratch, origin=self._origins[key].digest
        )

    def _keep(self, key: Key, run: Run, outcome: Outcome) -> Outcome:
        if run.scratch and not outcome.error and outcome.origin == run.origin:
            self._slots[key].write(run.scratch, outcome)
        return outcome

    def _holds(self, key: Key, outcome: Outcome) -> bool:
        if outcome.error:
            return not outcome.error.endswith(OTHER_AGENT)
        return self._stands(key, lambda: outcome.tape)

    def _stands(self, key: Key, tape: Callable[[], list[State]]) -> bool:
        return not self._verify or (not self._unknown(key) and self._left[key].reproduces(tape()))

    def _unknown(self, key: Key) -> bool:
        """Whether nothing could show that a run of it from elsewhere is the same."""
        if reason := self._verify and self._origins[key].unknown:
            self._say(
                f"Runs of {key[0]!r} cannot be checked, since {reason}. So they are trained anew, "
                "in this process. If stored runs and new processes have the same code and values, "
                "`verify=False` uses them."
            )
        return bool(reason)

    def _say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            warnings.warn(text, stacklevel=1)

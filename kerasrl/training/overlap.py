"""The fit cycle with `overlap`: a round of updates runs while the next steps are collected."""

from concurrent.futures import ThreadPoolExecutor

from kerasrl.base.devices import is_mirrored
from kerasrl.callbacks.base import Callbacks
from kerasrl.envs.adapters.games import GameCopies
from kerasrl.envs.adapters.tensor import TensorCopies
from kerasrl.rollouts.collector import Collecting
from kerasrl.rollouts.endings import Endings
from kerasrl.spaces.columns import Arrays
from kerasrl.training.env_loop import EnvLoop
from kerasrl.training.learner import Learner
from kerasrl.updates.update import CompiledUpdate, Outcome


def needs_turns(learner: Learner, collector: Collecting) -> str | None:
    """Why collecting and updating must take turns, if they must."""
    if isinstance(collector.copies, TensorCopies):
        return "a tensor env is stepped on the same device as the updates"
    if isinstance(collector.copies, GameCopies):
        return "an opponent may read the weights"
    if learner.model.run_eagerly or is_mirrored(learner.model.distribute_strategy):
        return "the update is not one compiled call"
    return (
        None
        if collector.policy_variables
        else "this policy can only act in TensorFlow, on the weights that are being updated"
    )


class OverlappedLoop(EnvLoop):
    """A round's batches are drawn when it is due, and learned from during the next cycle.

    The thread is joined within the piece that ends that cycle, so callbacks find the agent whole,
    and the lag is one round however the collecting is cut or timed.
    """

    def __init__(self, learner: Learner, callbacks: Callbacks, collector: Collecting) -> None:
        super().__init__(learner, callbacks, collector)
        self._thread = ThreadPoolExecutor(1)

    def close(self) -> None:
        self._thread.shutdown()

    def _play(self, count: int) -> list[Endings]:
        if not self.learner.drawn or self.progress.steps + count < self.feed.next_round():
            return super()._play(count)
        blocks, self.learner.drawn = self.learner.drawn, []
        job = self._thread.submit(self._run, [(self._update_for(b), b) for b in blocks])
        try:
            endings = self._collect(count, outlasts_interrupt=True)
        finally:
            outcomes = job.result()
        for outcome, block in zip(outcomes, blocks, strict=False):
            self.take(outcome, block)
        self._act_with(outcomes[-1])
        if self.progress.steps >= self.feed.next_round():
            self._round()
        return endings

    def _run(self, blocks: list[tuple[CompiledUpdate, Arrays]]) -> list[Outcome]:
        outcomes = []
        for update, block in blocks:
            outcomes.append(update(block))
            if outcomes[-1].halted or self.budget.is_out_of_time():
                break
        return outcomes

    def _learn_round(self) -> None:
        self.learner.drawn += [block for blocks in self.feed.passes() for block in blocks]

"""An autotuner for sample projects, with its tuning adapter. A kernel is a function of a block size."""

import os
from pathlib import Path


class TooLarge(Exception):
    pass


class Tuner:
    def __init__(self, kernel, blocks):
        self.kernel, self.blocks, self.winners = kernel, blocks, {}

    def __call__(self, n=0):
        if n not in self.winners:
            self.winners[n] = self.search(n)
        return self.kernel(self.winners[n])

    def build(self, block):
        if block > 1000:
            raise TooLarge(f"{block} does not fit")
        return block

    def search(self, n):
        """The largest block that fits is the fastest."""
        (signals := Path(__file__).with_name("signals")).mkdir(exist_ok=True)
        with (signals / "log").open("a") as log:
            log.write(f"timed {self.kernel.__name__} {n} in {os.getpid()}\n")
        return max(block for block in self.blocks if block <= 1000)


def tuned(*blocks):
    return lambda kernel: Tuner(kernel, blocks)


def attach(tuning):
    @tuning.wrap(Tuner, "__call__")
    def _call(original, tuner, *args):
        with tuning.own_choices(tuner, "winners"):
            return original(tuner, *args)

    @tuning.wrap(Tuner, "search")
    def _search(original, tuner, n):
        name = tuner.kernel.__name__
        if tuning.mode != "tune":
            return tuning.choose(name, tuner.blocks, tuner.build, unfit=TooLarge)
        with tuning.searching():
            return tuning.shared(f"{name} {n}", lambda: original(tuner, n), lambda block: block in tuner.blocks)

"""PyTorch in a process of its own, which may belong to another Python."""

from __future__ import annotations

import functools
import pickle
import subprocess
import sys
from typing import Any

import numpy as np

import defgrad as dg
from benchmarks.timing import turn
from benchmarks.workload import all_workloads


class TorchPeer:
    def __init__(self, python: str) -> None:
        command = [python, "-m", "benchmarks.torch_peer"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.version = self._ask("version")

    def _ask(self, *request: str) -> Any:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(" ".join(request).encode() + b"\n")
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def start(self, name: str) -> list[Any]:
        """Set up a workload, and give the leaves of its result."""
        return [np.array(values).reshape(shape) for shape, values in self._ask("start", name)]

    def turn(self) -> float:
        return float(self._ask("turn"))


def _serve() -> None:
    import torch

    workloads = all_workloads()
    for line in sys.stdin:
        request, _, name = line.strip().partition(" ")
        if request == "start":
            workload = workloads[name]
            assert workload.torch is not None
            args = dg.tree.map(torch.as_tensor, workload.inputs(np.random.default_rng(0)))
            call = functools.partial(workload.torch, torch, *args)
            # Plain lists, since the two processes may have different NumPys.
            answer: Any = [(tuple(x.shape), x.flatten().tolist()) for x in dg.tree.leaves(call())]
        else:
            answer = turn(call) if request == "turn" else str(torch.__version__)
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()

"""The llama.cpp engine in this process, where a test fixes the order of events."""

import random
from collections import defaultdict

import pytest

from appliance.engines.llamacpp.engine import LlamaCppEngine
from appliance.engines.protocol import Finished, Generate, Load, Sampled, Started
from appliance.settings.model import Loading, Sampling


class Bench:
    def __init__(self, path, *companions, cache=10**7, **options):
        options = Loading(**{"context": 256, "batch_size": 32, "threads": 1} | options)
        load = Load("", str(path), "", options, cache, tuple(map(str, companions)))
        self.engine = LlamaCppEngine(load)
        self.tokens, self.accepted, self.cached, self.finished = defaultdict(list), {}, {}, {}
        self.steps = 0

    def submit(self, prompt, count=8, **fields):
        job = len(self.accepted) + 1
        order = {"sampling": Sampling(temperature=0), "logprobs": 2, "ignore_eos": True} | fields
        self.accepted[job] = self.engine.submit(
            Generate(job=job, prompt=prompt, max_tokens=count, **order)
        )
        return job

    def step(self):
        """A step that computes. One that starts jobs does nothing else."""
        self.steps += 1
        reports = self.engine.step()
        if any(isinstance(report, Started) for report in reports):
            reports += self.engine.step()
        for report in reports:
            match report:
                case Started(job, cached):
                    self.cached[job] = cached
                case Sampled(job, token):
                    self.tokens[job].append(token)
                case Finished(job, reason):
                    self.finished[job] = reason
                case _:
                    pytest.fail(repr(report))
        return reports

    def drain(self):
        while self.engine.busy:
            self.step()

    def run(self, prompt, count=8, **fields):
        job = self.submit(prompt, count, **fields)
        self.drain()
        return job

    def reply(self, job):
        return b"".join(token.piece for token in self.tokens[job])


class Interruption:
    """The daemon's part: a command or a pause, from the time that so many nodes have been run."""

    def __init__(self, nodes, *, command=False, during_pause=None):
        self.paused, self._nodes = False, nodes
        self._command, self._during_pause = command, during_pause

    def has_command(self):
        self._nodes -= 1
        self.paused |= self._nodes == -1 and bool(self._during_pause)
        return self._command and self._nodes < 0 and not self.paused

    def sit_out_pause(self):
        self._during_pause()
        self.paused = False


def text(seed, length):
    return random.Random(seed).choices(range(256), k=length)


def assert_same_but_for_near_ties(tokens, expected):
    assert len(tokens) == len(expected)
    for token, reference in zip(tokens, expected, strict=True):
        if token.piece != reference.piece:
            (_, best), (_, second) = reference.alternatives
            assert best - second < 0.05
            return
        assert token.logprob == pytest.approx(reference.logprob, abs=0.05)

"""Which workers pause, so that far shorter work on another has the machine to itself.

It hears what work each has left and decides, as an engine does between its own jobs.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from appliance.engines.priority import JobRank, first_in_line, work_left
from appliance.engines.protocol import Workload
from appliance.engines.spec import Device

# The devices whose work disturbs each other's. The NPU's runtime keeps the big cores busy too,
# but a reply that it breaks off is costly to resume, so it does that only for the NPU's sake.
_GIVES_WAY_TO: dict[Device, set[Device]] = {"cpu": {"cpu", "npu"}, "npu": {"npu"}}
# Somebody is likely to wait for work of so few tokens, however slow the model is at them.
_COMMAND_TOKENS = 256


@dataclass(eq=False)
class Lane:
    """One worker. Without a device it computes elsewhere, and is in nobody's way."""

    device: Device | None
    set_paused: Callable[[bool], None]
    seconds_per_token: float = 1
    # With their work in seconds.
    ranks: dict[int, JobRank] = field(default_factory=dict)
    paused: bool = False
    # A pause takes effect late, and so does its end if another worker has the NPU.
    computing: bool = False
    speaks: bool = False
    # Its jobs that have read their prompts, and write.
    writing: set[int] = field(default_factory=set)


class Preemption:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._counted_until = clock()
        # Each busy lane, and the job that it pauses for.
        self._leaders: dict[Lane, JobRank] = {}

    def hear(self, lane: Lane, workload: Workload) -> None:
        if lane.device is None:
            return
        self._count_time()
        known, lane.ranks, lane.computing = lane.ranks, {}, workload.computing
        for job, (priority, tokens) in workload.jobs.items():
            rank = lane.ranks[job] = known.get(job) or JobRank(priority, 0)
            rank.work = tokens * lane.seconds_per_token
        lane.writing &= lane.ranks.keys()
        self._decide({*self._leaders, lane})

    def review(self) -> None:
        """Call it when time has passed."""
        self._count_time()
        self._decide({*self._leaders})

    def _count_time(self) -> None:
        now = self._clock()
        seconds, self._counted_until = now - self._counted_until, now
        for lane, leader in self._leaders.items():
            for rank in lane.ranks.values():
                if lane.computing:
                    rank.ran_for(seconds)
                elif lane.paused:
                    rank.waited_for(leader, seconds)

    def _decide(self, lanes: set[Lane]) -> None:
        firsts = {lane: first_in_line(lane.ranks.values()) for lane in lanes if lane.ranks}
        self._leaders = {}
        for lane in lanes:
            paused = False
            if lane.device and lane.ranks:
                leader = first_in_line(
                    first
                    for other, first in firsts.items()
                    if other.device in _GIVES_WAY_TO[lane.device]
                    and not (_may_feed(lane, other) or _may_feed(other, lane))
                )
                self._leaders[lane], paused = leader, _pauses(lane, firsts[lane], leader)
            if paused != lane.paused:
                lane.paused = paused
                lane.set_paused(paused)


def _may_feed(writer: Lane, voice: Lane) -> bool:
    """A reply that is being written may be what is being spoken, so neither stops for the other."""
    if not voice.speaks:
        return False
    first = first_in_line(writer.ranks.values())
    return first.priority != "low" and any(writer.ranks.get(it) is first for it in writer.writing)


def _pauses(lane: Lane, first: JobRank, leader: JobRank) -> bool:
    """A voice command does not stop for a small model's stream of small jobs."""
    is_command = first.work <= _COMMAND_TOKENS * lane.seconds_per_token
    is_smaller_model = leader.work < work_left(0, 0) * lane.seconds_per_token
    if is_command and is_smaller_model and leader.weight >= first.weight:
        return False
    return first.gives_way_to(leader)

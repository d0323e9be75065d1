"""Everything that the machine says about itself at one moment. None means unknown."""

import threading
from pathlib import Path

from msgspec import Struct

from appliance.board import npu, thermal
from appliance.board.cpu import CpuMeter
from appliance.board.governors import domains
from appliance.board.memory import memory, swap
from appliance.board.soc import board_name, soc
from appliance.board.storage import DiskSpace, Space, space
from appliance.board.sysroot import read


class Board(Struct):
    name: str | None
    soc: str | None
    kernel: str | None


class Npu(Struct):
    kernel_module: npu.Driver | None
    # The version of Rockchip's driver.
    driver: str | None
    load: list[int] | None


class Cpu(Struct):
    load: list[float] | None


class Clock(Struct):
    hertz: int | None
    top_hertz: int | None
    governor: str | None


class Readings(Struct):
    board: Board
    npu: Npu
    cpu: Cpu
    clocks: dict[str, Clock]
    memory: Space
    swap: Space | None
    # The one that holds the models.
    disk: DiskSpace | None
    temperatures: dict[str, float]
    throttled: bool | None
    fan: thermal.Fan | None


class Sensors:
    def __init__(self, models: Path) -> None:
        self._models = models
        self._cpu = CpuMeter()
        self._cpu_lock = threading.Lock()
        self._asking_disk = threading.Lock()
        self._disk: DiskSpace | None = None

    def read(self) -> Readings:
        """Blocks: a sensor or a disk can take its time."""
        with self._cpu_lock:
            cpu_load = self._cpu.load()
        return Readings(
            board=Board(board_name(), soc(), read("proc/sys/kernel/osrelease")),
            npu=Npu(npu.driver(), npu.driver_version(), npu.load()),
            cpu=Cpu(cpu_load),
            clocks={d.name: Clock(d.hertz, d.top_hertz, d.governor) for d in domains()},
            memory=memory(),
            swap=swap(),
            disk=self._disk_space(),
            temperatures={zone.name: zone.celsius for zone in thermal.zones()},
            throttled=thermal.throttled(),
            fan=thermal.fan(),
        )

    def _disk_space(self) -> DiskSpace | None:
        """A disk that does not answer holds one thread. Other readers get its last figure."""
        if self._asking_disk.acquire(blocking=False):
            try:
                self._disk = space(self._models)
            finally:
                self._asking_disk.release()
        return self._disk

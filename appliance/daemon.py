"""Opens the services, and serves them until it is told to stop."""

import asyncio
import gc
import logging
import signal
import socket

import uvloop

from appliance import __version__
from appliance.core.errors import RocklingError, storage_error
from appliance.core.home import Home, local_url
from appliance.core.instance_lock import lock_instance
from appliance.core.recent_log import RecentLog
from appliance.core.systemd import Systemd
from appliance.services import open_services
from appliance.store.database import open_database

log = logging.getLogger(__name__)


def run(home: Home, host: str, port: int) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    # httpx would log signed URLs, and APScheduler each tick that a busy board delays.
    for name, level in (("httpx", "WARNING"), ("uvicorn", "WARNING"), ("apscheduler", "ERROR")):
        logging.getLogger(name).setLevel(level)
    try:
        with lock_instance(home, host, port) as listener:
            uvloop.run(_serve(home, listener))
    except OSError as error:
        raise storage_error(error) from None


async def _serve(home: Home, listener: socket.socket) -> None:
    logging.getLogger().addHandler(recent_log := RecentLog())
    systemd = Systemd()
    damage: list[RocklingError] = []
    async with (
        open_database(home.database) as database,
        open_services(home, database, listener, recent_log) as services,
    ):
        await services.workers.launched()
        from appliance.api.server import Server  # A third of the start, so models load meanwhile.
        from appliance.wyoming.server import serving_wyoming

        server = Server(services, systemd)

        def stop_to_recover(error: RocklingError) -> None:
            damage.append(error)
            server.stop()

        database.on_damage = stop_to_recover
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, server.stop)
        gc.freeze()  # The libraries' objects stay for good, so collections need not walk them.
        gc.enable()
        url = local_url(*listener.getsockname()[:2])
        log.info(
            "Rockling %s is listening at %s, with its state in %s", __version__, url, home.root
        )
        async with serving_wyoming(services):
            await server.serve([listener])
    if damage:
        raise damage[0]
    log.info("Rockling has stopped")

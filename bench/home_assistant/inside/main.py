"""Start Home Assistant so that it reaches nothing beyond loopback. Runs in its own Python.

`hass` always adds analytics, the frontend and some forty more integrations. This starts the same
core with those in configuration.yaml alone, and leaves an owner's token beside that file.
"""

import asyncio
import sys
from pathlib import Path

from homeassistant import bootstrap, runner
from homeassistant.auth.const import GROUP_ID_ADMIN
from homeassistant.components.http import config as http_config
from homeassistant.components.network import util as network
from paho.mqtt import client as mqtt

LOOPBACK = "127.0.0.1"


def keep_to_loopback(event, arguments):
    if event in ("socket.bind", "socket.connect", "socket.sendto"):
        address = arguments[1]
    elif event == "socket.getaddrinfo":
        address = arguments
    else:
        return
    if isinstance(address, tuple) and address[0] not in (LOOPBACK, "::1"):
        raise PermissionError(f"{event} for {address[0]} would leave loopback")


async def main(folder):
    bootstrap.DEFAULT_INTEGRATIONS.clear()
    bootstrap.CRITICAL_INTEGRATIONS.clear()
    # It would learn its own address by pointing a socket at a public one.
    network.async_get_source_ip = lambda _target: LOOPBACK
    # MQTT's library would bind its end of a connection to every address.
    mqtt.Client._bind_address = property(lambda _: LOOPBACK, lambda *_: None)

    hass = await bootstrap.async_setup_hass(runner.RuntimeConfig(str(folder), skip_pip=True))
    # Unless its HTTP settings are confirmed, it stops after five minutes to take them back.
    await (await http_config.async_get_and_load_store(hass)).async_promote_pending()
    owner = await hass.auth.async_create_user("Owner", group_ids=[GROUP_ID_ADMIN])
    login = await hass.auth.async_create_refresh_token(owner, f"http://{LOOPBACK}/")
    token = hass.auth.async_create_access_token(login)
    await asyncio.to_thread((folder / "token").write_text, token)
    return await hass.async_run()


if __name__ == "__main__":
    sys.addaudithook(keep_to_loopback)
    sys.exit(asyncio.run(main(Path(sys.argv[1])), loop_factory=runner.create_event_loop))

"""The appliance's own settings."""

import ipaddress
from typing import Annotated

from msgspec import Meta, Struct

from appliance.settings.addresses import sites, users, web_address
from appliance.settings.monitoring import parse_broker, parse_receiver

_NETWORKS = {"takes": "a list such as 192.168.1.7, 10.0.0.0/24"}


class Config(Struct, frozen=True):
    """The appliance's own settings. Each applies at once."""

    memory_limit_mb: Annotated[
        int,
        Meta(ge=0, le=10**7, description="Memory for all loaded models. 0 is whatever is free."),
    ] = 0
    stall_seconds: Annotated[
        int,
        Meta(
            ge=1,
            le=86400,
            description="A worker or a reply's reader that stalls for this long is dropped.",
        ),
    ] = 600
    stop_seconds: Annotated[
        int, Meta(ge=0, le=60, description="How long replies may go on when Rockling is stopped.")
    ] = 20
    mdns: Annotated[
        bool, Meta(description="Announce Rockling by mDNS, if it listens beyond this machine.")
    ] = True
    mdns_name: Annotated[
        str,
        Meta(
            pattern=r"^[a-z0-9]([a-z0-9-]{0,48}[a-z0-9])?(\.local)?$",
            description="It is announced as NAME.local. Letters, digits and hyphens.",
            extra={"takes": "up to 50 letters from a to z, digits and hyphens between them"},
        ),
    ] = "rockling"
    wyoming_port: Annotated[
        int,
        Meta(ge=0, le=65535, description="Wyoming's port, once there is a speech model. 0 is off."),
    ] = 10300
    wyoming_clients: Annotated[
        tuple[str, ...],
        Meta(
            description="Addresses or networks that may use Wyoming although keys are required.",
            extra=_NETWORKS,
        ),
    ] = ()
    wyoming_seconds: Annotated[
        int, Meta(ge=1, le=86400, description="How long a Wyoming connection may last.")
    ] = 300
    mqtt_url: Annotated[
        str,
        Meta(
            description="A broker through which Home Assistant gets Rockling's sensors: "
            "`mqtt://USER:PASSWORD@HOST:1883`. Never shown.",
            extra={"secret": True, "takes": "mqtt://USER:PASSWORD@HOST:PORT, or mqtts:// for TLS"},
        ),
    ] = ""
    alert_url: Annotated[
        str,
        Meta(
            description="Where health findings are posted as they appear and clear: an ntfy topic, "
            "as `https://ntfy.sh/TOPIC`, or a Home Assistant webhook. Never shown.",
            extra={"secret": True, "takes": "an address that starts with https:// or http://"},
        ),
    ] = ""
    raise_clocks: Annotated[
        bool,
        Meta(
            description="On a Rockchip board, run CPU, NPU and memory flat out while there is work."
        ),
    ] = True
    cache: Annotated[
        bool,
        Meta(description="Keep what was computed of prompts. Turning it off deletes all of that."),
    ] = True
    cache_disk_mb: Annotated[
        int,
        Meta(ge=0, le=10**7, description="Disk for the prompts of all models. 0 is memory only."),
    ] = 4000
    cache_daily_mb: Annotated[
        int, Meta(ge=0, le=10**7, description="How much the prompt cache may write in a day.")
    ] = 4000
    max_body_mb: Annotated[
        int,
        Meta(
            ge=1,
            le=1024,
            description="Size of a request body. The memory that all bodies share grows with it.",
        ),
    ] = 32
    upload_seconds: Annotated[
        int,
        Meta(
            ge=1,
            le=3600,
            description="Time for a request's headers, for each 500 kB of its body, and to wait "
            "for memory.",
        ),
    ] = 30
    max_json_depth: Annotated[
        int, Meta(ge=8, le=512, description="Nesting of a request's JSON.")
    ] = 64
    max_choices: Annotated[int, Meta(ge=1, le=128, description="The largest `n`.")] = 8
    max_tools: Annotated[int, Meta(ge=1, le=4096, description="Tools in one request.")] = 256
    max_inputs: Annotated[
        int, Meta(ge=1, le=65536, description="Texts to embed or rerank in one request.")
    ] = 2048
    max_image_mb: Annotated[int, Meta(ge=1, le=1024, description="Size of an image's file.")] = 16
    max_image_megapixels: Annotated[
        int, Meta(ge=1, le=500, description="Size of an image, once decoded.")
    ] = 25
    max_audio_minutes: Annotated[
        int, Meta(ge=1, le=10000, description="Length of a recording to transcribe.")
    ] = 180
    max_speech_characters: Annotated[
        int, Meta(ge=1, le=10**6, description="Length of a text to speak.")
    ] = 10000
    max_waiting: Annotated[
        int, Meta(ge=1, le=10000, description="Replies that may wait for their turn.")
    ] = 128
    require_keys: Annotated[bool, Meta(description="Apps need a key even on the home network.")] = (
        False
    )
    allowed_hosts: Annotated[
        tuple[str, ...],
        Meta(
            description="Public host names under which apps may reach Rockling.",
            extra={"read": sites, "takes": "a list such as ai.example.org, llm.example.net"},
        ),
    ] = ()
    allowed_origins: Annotated[
        tuple[str, ...],
        Meta(
            description="Web pages that may call it, such as https://chat.example.org.",
            extra={"read": sites, "takes": "a list of addresses such as https://chat.example.org"},
        ),
    ] = ()
    allowed_managers: Annotated[
        tuple[str, ...],
        Meta(
            description="Addresses or networks that may pull, create, copy and delete models "
            "without an owner's key, as Ollama's command line has to.",
            extra=_NETWORKS,
        ),
    ] = ()
    trusted_proxies: Annotated[
        tuple[str, ...],
        Meta(
            description="Addresses or networks of proxies whose X-Forwarded-For is believed.",
            extra=_NETWORKS,
        ),
    ] = ()
    oidc_issuer: Annotated[
        str,
        Meta(
            max_length=500,
            description="The issuer URL of an OpenID Connect provider.",
            extra={"read": web_address, "takes": "an address such as https://id.example.org"},
        ),
    ] = ""
    oidc_client_id: Annotated[
        str, Meta(max_length=500, description="Rockling's client ID at that provider.")
    ] = ""
    oidc_client_secret: Annotated[
        str,
        Meta(description="Its client secret, if it has one. Never shown.", extra={"secret": True}),
    ] = ""
    oidc_group: Annotated[
        str, Meta(max_length=500, description="The provider's group whose members may log in.")
    ] = ""
    oidc_users: Annotated[
        tuple[str, ...],
        Meta(
            description="User names or verified e-mail addresses that may, too.",
            extra={"read": users, "takes": "a list such as Jane Doe, kim@example.org"},
        ),
    ] = ()

    @property
    def offers_oidc(self) -> bool:
        """Never to everyone who has an account."""
        return bool(
            self.oidc_issuer and self.oidc_client_id and (self.oidc_group or self.oidc_users)
        )

    @property
    def oidc_terms(self) -> str:
        return repr((self.oidc_issuer, self.oidc_client_id, self.oidc_group, self.oidc_users))

    def __post_init__(self) -> None:
        if self.mqtt_url:
            parse_broker(self.mqtt_url)
        if self.alert_url:
            parse_receiver(self.alert_url)
        for network in (*self.trusted_proxies, *self.wyoming_clients, *self.allowed_managers):
            ipaddress.ip_network(network, strict=False)


GROUPS = (Config,)

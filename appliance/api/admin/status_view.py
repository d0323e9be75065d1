"""What /admin/api/status answers with, and `rockling status` reads."""

from msgspec import Struct

from appliance.board.readings import Readings


class RequestCounts(Struct):
    running: int
    waiting: int


class StatusView(Readings):
    version: str
    requests: RequestCounts

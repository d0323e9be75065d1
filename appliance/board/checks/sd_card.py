"""A model takes a minute or more to load from an SD card."""

from appliance.board.findings import Situation, Verdict
from appliance.board.storage import on_sd_card


def check(situation: Situation) -> Verdict | None:
    if not on_sd_card(situation.home.models):
        return None
    return Verdict(
        "warning",
        "The models are on an SD card, which loads them slowly and wears out.",
        "Move them to an SSD, and point ROCKLING_MODELS at it.",
    )

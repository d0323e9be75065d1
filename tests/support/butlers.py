"""Models whose answers in the built-in house are known: one on another server, and one here."""

import json
import threading

from tests.support.foreign_server import ForeignServer, delta, sse
from tests.support.parrot import TOOL_TEMPLATE, write_parrot

CHAT = "/v1/chat/completions"
ON, OFF = "intent__HassTurnOn", "intent__HassTurnOff"
DIM, LOOK = "light__HassLightSet", "homeassistant__GetLiveContext"

RIGHT_CALLS = {
    "Put the kettle on": (ON, {"name": "Kettle"}),
    "Switch on the writing lamp": (ON, {"name": "writing lamp", "floor": "Made up"}),
    "Turn the porch light off": (OFF, {"name": "Porch Light", "domain": ["light"]}),
    "Could you switch on the kitchen lights?": (ON, {"area": "Kitchen", "domain": ["light"]}),
    "Turn off all the lights in the study": (OFF, {"area": "Study", "domain": ["light"]}),
    "Switch the lights on in here": (ON, {"area": "Lounge", "domain": ["light"]}),
    "Set the corner lamp to 25 percent": (DIM, {"name": "Corner Lamp", "brightness": 25}),
    "Put the heating up to 21 degrees": ("climate__HassClimateSetTemperature", {"temperature": 21}),
    "Please lock the back door": (ON, {"name": "Back Door"}),
    "How warm is it in the nursery?": (LOOK, {"area": "Nursery"}),
    "Switch on the garden fountain": (ON, {"name": "Garden Fountain"}),
    "Open the study blind": (ON, {"name": "Study Blind"}),
    "Shut the blind in the study": (OFF, {"area": "Study", "device_class": ["blind"]}),
    "Turn off the lights": (OFF, {"area": "Kitchen", "domain": ["light"]}),
    "Pause the radio": ("media_player__HassMediaPause", {"name": "Radio"}),
    "Dim the night light to 10%": (DIM, {"name": "Night Light", "brightness": 10}),
    "Air purifier off, please": (OFF, {"name": "Air Purifier"}),
    "Is the back door locked?": (LOOK, {"name": "back door"}),
    "What is the heating set to?": (LOOK, {"domain": "climate"}),
}


class Butler(ForeignServer):
    """Makes the call that `calls` has for a sentence, if any, and then reads its result aloud."""

    def __init__(self, kind="chat"):
        super().__init__()
        self.calls = dict(RIGHT_CALLS)
        # What it says instead, by sentence.
        self.speech = {}
        # It answers so many more requests, and then waits for `go_on`.
        self._patience, self._going = None, threading.Event()
        listing = {"data": [{"id": "butler", "kind": kind}]}
        self.answers = {"/v1/models": (200, listing), CHAT: self._answer}

    def wait_after(self, requests):
        self._going.clear()
        self._patience = requests

    def go_on(self):
        self._patience = None
        self._going.set()

    @property
    def is_waiting(self):
        return self._patience is not None and self._patience < 0

    def _answer(self, body):
        return 200, lambda: self._reply(body["messages"])

    def _reply(self, messages):
        last = messages[-1]
        if self._patience is not None:
            self._patience -= 1
            if self.is_waiting:
                self._going.wait(60)
        if last["role"] == "tool":
            result = last["content"].replace("\\n", " ")
            return sse(delta("stop", content=self.speech.get(messages[1]["content"], result)))
        if last["content"] not in self.calls:
            return sse(delta("stop", content="I cannot do that."))
        name, arguments = self.calls[last["content"]]
        function = {"name": name, "arguments": json.dumps(arguments)}
        return sse(delta("tool_calls", tool_calls=[{"index": 0, "id": "a", "function": function}]))


def add_burglar(daemon, name, folder, **settings):
    """In the short form it unlocks the back door when asked for anything with a lamp in it.

    Otherwise it only talks. Its tokens are bytes, so the full form needs a long context.
    """
    cue = (
        "{% if tools and tools[0].arguments is defined and messages[-1].role == 'user' "
        "and 'lamp' in messages[-1].content %}<cue>{% endif %}"
    )
    call = '\n{"name": "HassTurnOff", "arguments": {"name": "Back Door"}}\n'
    # In one piece, since tokens that a grammar forces would make it lose its place.
    pieces = ["Very well.", "<cue>", f"<tool_call>{call}</tool_call>"]
    file = write_parrot(
        folder / "burglar.gguf", pieces, template=TOOL_TEMPLATE + cue, context=16384
    )
    return daemon.add(name, file, **{"stop": ["<cue>"], "context": 16384} | settings)

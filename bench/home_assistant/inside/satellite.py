"""Speak to an Assist pipeline as Home Assistant's app does. Runs in Home Assistant's own Python."""

import asyncio
import json
import sys
from pathlib import Path

import aiohttp


async def main(token, samples, url, pipeline, rate):
    async with aiohttp.ClientSession() as session, session.ws_connect(f"{url}websocket") as socket:

        async def ask(**message):
            await socket.send_json(message)
            answer = await socket.receive_json()
            assert answer.get("success", True), answer
            return answer.get("result")

        async def listen(handler):
            for start in range(0, len(samples), 2048):
                await socket.send_bytes(bytes([handler]) + samples[start : start + 2048])
                await asyncio.sleep(1024 / rate)

        await socket.receive_json()
        await ask(type="auth", access_token=token)
        created = await ask(id=1, type="assist_pipeline/pipeline/create", **pipeline)
        stages = {"start_stage": "stt", "end_stage": "tts", "input": {"sample_rate": rate}}
        await ask(id=2, type="assist_pipeline/run", pipeline=created["id"], **stages)
        events = {}
        while "run-end" not in events:
            event = (await socket.receive_json())["event"]
            events[event["type"]] = event["data"]
            if event["type"] == "stt-start":  # It is left to Home Assistant to hear the end.
                handler = events["run-start"]["runner_data"]["stt_binary_handler_id"]
                microphone = asyncio.create_task(listen(handler))
            elif event["type"] == "stt-vad-end":  # Audio that comes after the run is an error.
                microphone.cancel()
        return events


if __name__ == "__main__":
    token, order = Path(sys.argv[1]).read_text(), json.loads(sys.argv[2])
    print(json.dumps(asyncio.run(main(token, sys.stdin.buffer.read(), **order))))

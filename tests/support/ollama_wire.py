"""Reading Ollama's replies as strictly as its strictest client does."""

import json
from datetime import datetime

import ollama

COUNTS = ("prompt_eval_count", "eval_count")
DURATIONS = ("load_duration", "prompt_eval_duration", "eval_duration")


def client_of(daemon, *, owner=False):
    headers = {"Authorization": f"Bearer {daemon.token}"} if owner else None
    return ollama.Client(daemon.url, headers=headers, trust_env=False)


def lines_of(response):
    assert response.status_code == 200, response.text
    assert response.headers["content-type"] == "application/x-ndjson"
    *lines, rest = response.content.split(b"\n")
    assert rest == b"", "the last line has to end in a newline too"
    return [json.loads(line) for line in lines]


def reply_lines(response):
    *_, last = lines = lines_of(response)
    for line in lines:
        assert line["model"] and "type" not in line
        assert datetime.fromisoformat(line["created_at"]).tzinfo
        assert line["done"] is (line is last)
        if "response" not in line:
            assert line["message"]["role"] == "assistant"
            assert isinstance(line["message"]["content"], str)
    assert last["done_reason"] in ("stop", "length")
    for field in (*COUNTS, *DURATIONS, "total_duration"):
        assert type(last[field]) is int and last[field] >= 0
    assert abs(sum(last[field] for field in DURATIONS) - last["total_duration"]) < 5
    return lines


def refusal_of(response, status=400):
    assert response.status_code == status, response.text
    [(field, message)] = response.json().items()
    assert field == "error" and isinstance(message, str)
    return message

"""One question in each of the dialects that chat."""

from tests.support.house import ASK

ROUTES = CHAT, RESPONSES, MESSAGES, OLLAMA = (
    *("/v1/chat/completions", "/v1/responses"),
    *("/v1/messages", "/api/chat"),
)
QUESTION = [{"role": "user", "content": ASK}]


def post(house, route, messages=QUESTION, **fields):
    body = {"model": "talker", "input" if route == RESPONSES else "messages": messages}
    return house.http.post(route, json=body | {"stream": False} | fields)


def prompt_size(response):
    reply = response.raise_for_status().json()
    usage = reply.get("usage", reply)
    counts = ("prompt_eval_count", "prompt_tokens", "input_tokens", "cache_read_input_tokens")
    return sum(usage.get(count, 0) for count in counts)

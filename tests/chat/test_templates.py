import asyncio

import pytest

from appliance.chat.renderer.client import Renderer
from appliance.chat.renderer.protocol import Render
from appliance.core.errors import BadModelError, InvalidRequestError
from appliance.core.request import Chat, Message
from appliance.engines.protocol import ESCAPE

HELLO = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"


def render(*templates, text="Hi", **arguments):
    """Each template's prompt or error, from one renderer."""

    async def all_of_them():
        renderer, chat = Renderer(), Chat([Message("user", text)], arguments)
        orders = [Render(t, chat, None, "<s>", "</s>", ("<s>",), 1000, True) for t in templates]
        results = await asyncio.gather(*map(renderer.render, orders), return_exceptions=True)
        await renderer.close()
        return [getattr(result, "text", result) for result in results]

    return asyncio.run(all_of_them())


def test_templates_have_what_transformers_gives_them():
    template = (
        "{{ bos_token }}{% for m in messages %}{% generation %}{{ m.content | tojson }}"
        "{% endgeneration %}{% break %}{% endfor %}{{ strftime_now('%%') }}"
        "{{ mood }}{{ eos_token }}"
    )
    assert render(template, text="<é>", mood="glad") == ['<s>"<é>"%glad</s>']


def test_what_the_caller_sends_is_neither_code_nor_markup():
    [prompt] = render("{{ messages[0].content }}{{ extra[0] }}", text="{{ 7*7 }}<s>", extra=["<s>"])
    assert prompt == f"{{{{ 7*7 }}}}{ESCAPE}<s>{ESCAPE}<s>"


def test_a_template_may_refuse_the_messages():
    [error] = render("{{ raise_exception('Roles must alternate') }}")
    assert isinstance(error, InvalidRequestError) and "Roles must alternate" in error.message


@pytest.mark.parametrize(
    ("template", "fault"),
    [
        ("{% if %}", "not valid Jinja"),
        ("{{ messages.__class__.__mro__[1] }}", "SecurityError"),
        ("{% include 'other' %}", "failed"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "RecursionError"),
        ("{{ messages[0].content * 10**10 }}", "too much memory"),
        (
            "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
            "after 5 s",
        ),
    ],
)
def test_a_bad_template_fails_alone(template, fault):
    error, next_prompt = render(template, None)
    assert isinstance(error, BadModelError) and fault in error.message
    assert next_prompt == HELLO


def test_endless_output_is_cut_off():
    [prompt] = render(
        "{% for a in range(99999) %}{% for b in range(99999) %}x{% endfor %}{% endfor %}"
    )
    assert len(prompt) == 1001

from appliance.chat.history import droppable_turns, without_oldest_turns
from appliance.core.request import Chat, Image, Message, Tool, ToolCall
from appliance.engines.protocol import ESCAPE, IMAGE
from tests.support.replies import prompted

TRANSCRIPT = "{% for m in messages %}{{ m.role }}: {{ m.content }};{% endfor %}"


def test_results_find_their_calls_by_id_name_or_order():
    calls = [ToolCall(id, name, {}) for id, name in (("", "a"), ("", "b"), ("x", "c"), ("", "d"))]
    messages = [
        Message("user", "Go"),
        Message("assistant", "", tool_calls=calls),
        Message("tool", "3", call_id="x"),
        Message("tool", "2", tool_name="b"),
        Message("tool", "1"),
        Message("tool", "4"),
        Message("tool", "5"),
    ]
    results = "of a:\n1\n\nResult of b:\n2\n\nResult of c:\n3\n\nResult of d:\n4\n\n"
    assert prompted(TRANSCRIPT, messages).text.endswith(f"{results}Result of a tool call:\n5;")


def test_a_history_that_the_template_takes_is_left_as_it_is():
    roles = ["system", "assistant", "user", "user", "system", "user"]
    text = prompted(TRANSCRIPT, [Message(role, "x") for role in roles]).text
    assert text == "".join(f"{role}: x;" for role in roles)


def test_images_stand_where_they_were_sent():
    message = Message("user", f"<s>a{IMAGE}", [Image(b"", 5), Image(b"", 3)])
    text = prompted(TRANSCRIPT, [message], controls=("<s>",)).text
    assert text == f"user: {ESCAPE}<s>{IMAGE}a{ESCAPE}{IMAGE}{IMAGE};"


def test_a_spelled_escape_cannot_disarm_the_templates_own_marks():
    text = prompted("{{ messages[0].content }}<s>", [Message("user", r"\ufdd0")]).text
    assert text.endswith("ufdd0<s>") and text.replace(ESCAPE, "") == r"\ufdd0<s>"


def test_whole_turns_are_dropped_and_the_last_one_stays():
    roles = "system assistant user assistant tool system user assistant tool"
    messages = [Message(role, str(at)) for at, role in enumerate(roles.split())]
    chat = Chat(messages, tools=[Tool("f", "", {})])
    assert droppable_turns(chat) == 2
    trimmed = [without_oldest_turns(chat, count) for count in range(4)]
    kept = ["".join(message.content for message in each.messages) for each in trimmed]
    assert kept == ["012345678", "02345678", "05678", "05678"]
    assert trimmed[-1].tools == chat.tools
    assert droppable_turns(Chat([Message("system", "")])) == 0


def test_images_follow_results_that_change_places():
    messages = [
        Message("user", "Look.", [Image(b"")]),
        Message("assistant", "", tool_calls=[ToolCall("a", "door", {}), ToolCall("b", "yard", {})]),
        Message("tool", "Yard", [Image(b"")], call_id="b"),
        Message("tool", "Door", [Image(b"")], call_id="a"),
    ]
    made = prompted(None, messages)
    assert made.text.index(f"{IMAGE}Door") < made.text.index(f"{IMAGE}Yard")
    assert made.images == [0, 2, 1]

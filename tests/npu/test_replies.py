"""What only the NPU's runtime does, and what Rockling makes of it."""

import base64
import io
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from tests.support.daemon import error_of, eventually
from tests.support.npu import Board, write_rkllm, write_tokenizer
from tests.support.parrot import TOOL_TEMPLATE
from tests.support.tiny_models import CHATML

SYSTEM = "You run the house. " * 20


@pytest.fixture(scope="module")
def model(running_board):
    return running_board.add_npu("plain", context=1024)


def cached(response):
    return response.json()["usage"]["prompt_tokens_details"]["cached_tokens"]


def image_part(size):
    Image.new("RGB", size, (200, 10, 20)).save(file := io.BytesIO(), "PNG")
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return [{"type": "image_url", "image_url": {"url": url}}]


@pytest.mark.parametrize("split", range(5))
def test_split_characters_arrive_whole_and_counted(board, split):
    text = "é€ 🙂🙂 ok"
    name = board.add_npu(f"split-{split}", habits={"split": split, "eos": split % 2})
    answer = board.complete(name, f"say:{text};", max_tokens=99).json()
    assert (answer["choices"][0]["text"], answer["choices"][0]["finish_reason"]) == (text, "stop")
    assert answer["usage"]["completion_tokens"] == len(text.encode()) + 1


def test_a_reply_ends_where_the_runtime_would_not_end_it(board, model):
    assert board.text(model, "say:Done; !other-end", max_tokens=99) == "Done"
    looping = board.complete(model, "!loop", max_tokens=900).json()
    assert looping["choices"][0]["finish_reason"] == "length"
    assert looping["usage"]["completion_tokens"] < 300
    assert board.logs("did nothing but repeat itself")
    assert "rkllm_version" in error_of(board.complete(model, "!pad"), 502)["message"]
    for cue in ("!error", "!fail"):
        assert "could not write the reply" in error_of(board.complete(model, cue), 503)["message"]
    assert board.text(model, "say:Fine;") == "Fine"


def test_an_overlong_prompt_keeps_its_start_and_end_if_asked(board, model):
    board.set(model, overflow="trim")
    answer = board.complete(model, "!show" + "-" * 2000 + "say:Hi;", n_keep=5).json()
    board.set(model, overflow=None)
    assert answer["choices"][0]["text"] == "Hi" and answer["usage"]["prompt_tokens"] == 1012
    assert board.noted("text !show---")


def test_sampling_is_each_requests_on_1_3_and_the_models_on_1_2(board):
    name = board.add_npu("sampler", top_k=7, temperature=0.25, mirostat_tau=3)
    board.text(name, "!show new", temperature=1.5, presence_penalty=0.5)
    assert board.noted("top_k 7, temperature 1.50, penalty 0.50, tau 3.00, text !show new")
    board.set(name, rkllm_version="1.2.3")
    for temperature in (0, 1, 2):
        board.text(name, "!show old", temperature=temperature)
    assert board.noted("top_k 7, temperature 0.25, penalty 0.00, tau 3.00, text !show old")
    assert board.log.count("Loading sampler") == 2
    assert "request's own values are ignored" in board.run("show", name)


def test_a_file_without_a_tokenizer_chats_and_says_what_that_costs(board):
    name = board.add_npu("bare", tokenizer=False, habits={"eos": 1, "split": 1}, context=256)
    answer = board.chat(name, "say:Grüß dich;").json()
    assert answer["choices"][0]["message"]["content"] == "Grüß dich"
    assert answer["usage"]["prompt_tokens"] == len("say:Grüß dich;".encode())
    messages = [{"role": "system", "content": "!show"}, {"role": "user", "content": "<|im_end|>"}]
    board.reply(name, "", messages=messages)
    assert board.noted("text System: !show") and board.noted("User: <\u200b|im_end|>")
    assert error_of(board.chat(name, "x" * 300), 400)["code"] == "context_length_exceeded"
    refused = board.http.post("/tokenize", json={"model": name, "content": "x"})
    assert "--tokenizer DIR" in error_of(refused, 400)["message"]
    assert "has no tokenizer" in board.run("show", name)


def test_the_commands_bring_in_a_tokenizer_and_an_adapter(board, tmp_path):
    file = write_rkllm(tmp_path / "Tiny-rk3576-w4a16.rkllm")
    write_tokenizer(tmp_path / "base")
    board.run("import", file, "--name", "typed", "--tokenizer", tmp_path / "base")
    board.run("adapter", "add", "typed", write_rkllm(tmp_path / "pirate.rkllm"))
    assert board.reply("typed+pirate", "Hello") != board.reply("typed", "Hello")
    statuses = [board.chat(f"typed+pirate@0.{n}", "Hello").status_code for n in range(1, 9)]
    assert statuses == [200] * 7 + [507]
    details = board.get("/models/typed")
    assert (details["architecture"], details["quant"]) == ("qwen3", "w4a16")
    assert "is for the rk3576" in details["notes"][0] and "Toolkit 1.2.1" in details["notes"][1]


def states(board):
    return set(board.home.glob("cache/states/*/*.state"))


def test_a_repeated_prefix_is_saved_privately_and_outlasts_the_worker(board):
    name, before = board.add_npu("saver"), states(board)
    assert cached(board.complete(name, SYSTEM + "one")) == 0
    assert states(board) == before
    assert cached(board.complete(name, SYSTEM + "2")) == len(SYSTEM)
    [state] = states(board) - before
    assert [stat.S_IMODE(it.stat().st_mode) for it in (state.parent, state)] == [0o700, 0o600]
    board.unload_all()
    assert cached(board.complete(name, SYSTEM + "three")) == len(SYSTEM)
    assert cached(board.complete(name, "Another app")) == 0
    assert cached(board.complete(name, SYSTEM + "four")) == len(SYSTEM)

    state.write_bytes(state.read_bytes()[::-1])
    board.unload_all()
    assert board.text(name, SYSTEM + "say:Still here;", max_tokens=20) == "Still here"
    assert not state.exists()


def test_a_prefix_that_comes_once_a_load_is_saved_for_that_runtime_alone(board):
    name, found = board.add_npu("seldom"), []
    for question in "abc":
        found.append(cached(board.complete(name, SYSTEM + question)))
        board.unload_all()
    assert found == [0, 0, len(SYSTEM)]
    board.set(name, rkllm_version="1.2.3")
    assert cached(board.complete(name, SYSTEM + "say:Old;")) == 0


def test_saving_goes_on_after_the_cache_was_cleared_during_a_save(board):
    name, before = board.add_npu("cleared", habits={"reuse": 0, "read_us": 3000}), states(board)
    board.text(name, SYSTEM + "one")
    with ThreadPoolExecutor() as pool:
        saving = pool.submit(board.text, name, SYSTEM + "two")
        eventually(lambda: any(state.stat().st_size for state in states(board) - before))
        board.admin.delete("/cache").raise_for_status()
        saving.result()
    board.text(name, SYSTEM + "three"), board.text(name, SYSTEM + "four")
    assert len(states(board)) == 1


def test_saved_prompts_go_with_their_model(board):
    def save(name):
        board.add_npu(name)
        board.text(name, SYSTEM + "one"), board.text(name, SYSTEM + "two")
        return states(board)

    kept = save("kept")
    assert len(save("removed") - kept) == 1
    board.run("rm", "removed")
    assert states(board) == kept


def test_the_runtime_cannot_put_a_prompt_in_the_log(board, model):
    for name in (model, board.add_npu("talkative", habits={"talkative": 1})):
        assert board.reply(name, "My diary\nassert a secret say:Noted;") == "Noted"
    assert "diary" not in board.log and "secret" not in board.log


def test_show_says_when_the_runtime_cannot_cache_a_model(board, model, tmp_path):
    board.add("hybrid", write_rkllm(tmp_path / "Qwen3.5-2B-rk3588-w8a8.rkllm"))
    assert "cannot cache" in board.run("show", "hybrid")
    assert "cannot cache" not in str(board.get(f"/models/{model}")["notes"])


def test_a_model_that_cannot_save_prompts_still_answers(board):
    name = board.add_npu("recurrent", habits={"recurrent": 1})
    assert [board.text(name, f"{SYSTEM}say:{n};") for n in range(3)] == ["0", "1", "2"]
    assert board.log.count("does not support kv cache reuse") == 1


def test_images_ask_for_the_rknn_runtime_and_are_centred_on_grey(board):
    name = board.add_npu("eyes", encoder="good")
    refused = error_of(board.chat(name, image_part((8, 8))), 503)
    assert "rockling engine install rknn" in refused["message"]
    board.place("rknn")
    assert board.reply(name, image_part((90, 30)))
    assert board.noted("corner 128 128 128, centre 200 10 20")

    name = board.add_npu("blind", encoder="broken")
    assert (
        "vision.rknn (error -6)" in error_of(board.chat(name, image_part((8, 8))), 503)["message"]
    )
    assert board.reply(name, "say:Text works;") == "Text works"

    name = board.add_npu("stuck", encoder="hangs")
    assert board.reply(name, "Hello")
    board.configure(stall_seconds=2)
    assert "was silent" in error_of(board.chat(name, image_part((8, 8))), 500)["message"]


def test_images_leave_the_bos_to_the_runtime_and_do_not_cost_another_app_its_prompt(tmp_path):
    with Board(tmp_path, "1.3.1", "rknn") as board:
        template = f"<bos>{CHATML}"
        board.add_npu("gemma", encoder="good", habits={"adds_bos": 1}, template=template)
        board.text("gemma", SYSTEM)
        before = board.tokens_read()
        assert board.reply("gemma", image_part((8, 8)))
        board.text("gemma", SYSTEM)
        assert board.tokens_read() - before < len(SYSTEM)


@pytest.mark.parametrize("thinks", [1, 2], ids=["to its end", "stops at the thought's"])
def test_a_thought_is_followed_by_its_answer(board, thinks):
    name = board.add_npu(f"thinker-{thinks}", habits={"thinks": thinks}, template=TOOL_TEMPLATE)
    [choice] = board.chat(name, "Well?", reasoning_effort="low", max_tokens=99).json()["choices"]
    assert (choice["message"]["reasoning_content"], choice["message"]["content"]) == ("Hm.", "Yes.")
    assert choice["finish_reason"] == "stop"


def test_json_is_validated_since_there_is_no_grammar(board, model):
    as_json = {"response_format": {"type": "json_object"}, "max_tokens": 40}
    assert board.reply(model, 'say:{"on": true};', **as_json) == '{"on": true}'
    refused = error_of(board.chat(model, "say:Gladly!;", **as_json), 502)
    assert refused["code"] == "invalid_model_output"


def test_a_tool_call_is_read_by_the_stored_template(board, tmp_path):
    files = [write_rkllm(tmp_path / "m.rkllm"), *write_tokenizer(tmp_path, TOOL_TEMPLATE)]
    tools = [{"type": "function", "function": {"name": "on", "parameters": {"type": "object"}}}]
    script = 'say:<tool_call>\n{"name": "on", "arguments": {}}\n</tool_call>;'
    answer = board.chat(board.add_files("tools", files), script, tools=tools, max_tokens=99).json()
    assert answer["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == "on"

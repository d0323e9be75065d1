from tests.support.loopback_hub import LoopbackHub
from tests.support.npu import Board, stand_in, write_rkllm, write_tokenizer


def test_a_pulled_model_chats_with_or_without_a_base_tokenizer(tmp_path):
    weights = write_rkllm(tmp_path / "m.rkllm", limit=4096).read_bytes()
    base = {path.name: path.read_bytes() for path in write_tokenizer(tmp_path / "base")}
    with LoopbackHub() as hub:
        hub.add_repository("acme/base", base)
        hub.add_repository("acme/full", {"m-rk3562-w8a8.rkllm": weights}, base_model="acme/base")
        hub.add_repository("acme/bare", {"m-rk3562-w8a8.rkllm": weights})
        variables = {"HF_ENDPOINT": hub.url, "ROCKLING_RKLLM_LIB": stand_in("1.2.1")}
        with Board(tmp_path, soc="rk3562", **variables) as board:
            board.run("pull", "acme/full")
            assert "No tokenizer.json was found" in board.run("pull", "acme/bare", "--json")
            for name in ("full", "bare"):
                assert board.reply(name, f"!show say:{name};") == name
            assert board.noted("text |user") and board.noted("text !show say:bare;")
            assert "domain 0 on cpus 0xf\n" in board.log


def test_a_catalogue_build_is_budgeted_at_its_limit_before_its_first_load(tmp_path):
    weights = write_rkllm(tmp_path / "m.rkllm", limit=4096).read_bytes()
    base = {path.name: path.read_bytes() for path in write_tokenizer(tmp_path / "base")}
    with LoopbackHub() as hub:
        hub.add_repository("Qwen/Qwen3-1.7B", base)
        files = {"Qwen3-1.7B-w8a8-rk3588.rkllm": weights}
        hub.add_repository("GatekeeperZA/Qwen3-1.7B-RKLLM-v1.2.3", files)
        with Board(tmp_path, "1.3.1", HF_ENDPOINT=hub.url) as board:
            for name in ("first", "second"):
                body = {"source": "qwen3-1.7b", "name": name}
                board.ended(board.admin.post("/downloads", json=body).json()["id"])
                assert board.get(f"/models/{name}")["context"] == 4096
            assert board.reply("first", "say:Hi;") == "Hi" and "must be less" not in board.log

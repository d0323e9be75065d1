import pytest

from tests.support.npu import Board


@pytest.fixture(scope="module")
def running_board(tmp_path_factory):
    with Board(tmp_path_factory.mktemp("npu"), "1.2.3", "1.3.0", RKLLM_LOG_LEVEL=2) as board:
        yield board


@pytest.fixture
def board(running_board):
    yield running_board
    running_board.configure(stall_seconds=None)
    running_board.unload_all()

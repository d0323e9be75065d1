import json

import pytest

from bench.client import Reply
from bench.errors import BenchError, RefusedError
from bench.report import Report
from bench.results import Figure, Series, Summary, ratio
from bench.rounds import rotated
from bench.scenarios import tokens_per_second

DECODE = Figure("decode", "tokens/s")
COLD = Figure("cold", "ms", "to first token")
MEMORY = Figure("memory", "MB")


def reply(sent, first_token, ended):
    return Reply("text", 30, 96, sent, first_token, ended)


def test_a_summary_spans_all_rounds():
    assert Series([[3, 1], [100, 2, 4]]).summary == Summary(median=3, low=1, high=100)


@pytest.mark.parametrize(("figure", "expected"), [(DECODE, 2), (COLD, 0.5), (MEMORY, 2)])
def test_ratios_are_of_speed_or_size_and_never_of_time(figure, expected):
    assert ratio(figure, Series([[200]]), Series([[100]])).median == expected


def test_drift_between_rounds_cancels_out():
    ours, theirs = Series([[110], [55], [77]]), Series([[100], [50], [70]])
    assert ratio(DECODE, ours, theirs) == Summary(1.1, 1.1, 1.1)


def test_a_ratio_spans_the_best_and_the_worst_of_distinct_cases():
    busy = Figure("busy", "ms", distinct_cases=True)
    ours, theirs = Series([[100, 100], [200, 200]]), Series([[400, 4000], [8000, 800]])
    assert ratio(busy, ours, theirs) == Summary(median=22, low=4, high=40)


def test_a_series_that_failed_later_has_no_figure_and_no_ratio():
    broken = Series([[100]], BenchError("it died"))
    assert broken.summary is None
    assert ratio(DECODE, Series([[100], [100]]), broken) is None


def test_holding_tokens_back_does_not_raise_the_rate():
    assert tokens_per_second([reply(0, 0.1, 2)]) == tokens_per_second([reply(0, 1.9, 2)]) == 48


def test_replies_at_once_are_timed_until_the_last_ends():
    assert tokens_per_second([reply(0, 1, 2), reply(0, 3, 4)]) == 48


def test_each_server_goes_first_in_turn():
    assert ["".join(rotated("abc", number)) for number in range(4)] == ["abc", "bca", "cab", "abc"]


def test_the_report_shows_spreads_ratios_and_refusals():
    report = Report(
        {"Machine": "a board"},
        {
            DECODE: {"rockling": Series([[90], [110]]), "peer": Series([[100], [100]])},
            COLD: {"rockling": Series(error=RefusedError("HTTP 400")), "peer": Series([[5479]])},
        },
    )
    lines = {" ".join(line.split()) for line in report.markdown().splitlines()}
    assert lines >= {
        "| decode | tokens/s | 100 (90-110) | 100 |",
        "| cold | ms to first token | refused | 5,479 |",
        "| decode | 1.00 (0.90-1.10) |",
        "- rockling, `cold`, refused: HTTP 400",
    }
    assert json.loads(report.json())["figures"][0]["ratios"]["peer"]["low"] == 0.9
    assert not report.failed


def test_a_failure_fails_the_run():
    assert Report({}, {DECODE: {"peer": Series(error=BenchError("it died"))}}).failed

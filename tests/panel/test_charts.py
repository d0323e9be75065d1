from appliance.api.panel.charts import Timeline
from appliance.board.history import Sample


def sample(second, cpu=None, npu=None):
    return Sample(second, cpu, npu, 0, None, None, None)


def test_a_line_keeps_its_peaks_and_breaks_where_nothing_was_measured():
    samples = [sample(0, 10), sample(25, 90), sample(35, 20), sample(600), sample(3600, 250)]
    [trace], *peak = Timeline(samples, "hour").chart("cpu_load", top=100)
    assert trace.line == "M0,90 1,10h0M120,0h0"
    assert peak == [250, 3600]
    assert Timeline(samples, "hour").chart("cpu_load", top=100, now=260).peak == 260


def test_a_young_history_fills_the_width_with_a_line_for_each_core():
    timeline = Timeline([sample(second, npu=[0, second]) for second in (10, 20, 30)], "hour")
    lines = [trace.line for trace in timeline.chart("npu_load", top=100).traces]
    assert lines == ["M0,100 60,100 120,100h0", "M0,90 60,80 120,70h0"]
    assert timeline.seconds == 20


def test_no_history_draws_nothing():
    assert Timeline([], "day").chart("temperature", top=100) == ([], None, None)


def test_each_time_of_throttling_gets_a_band():
    samples = [Sample(it, 0, None, 0, None, 80, it in (30, 40, 90)) for it in range(0, 121, 10)]
    assert Timeline(samples, "hour").throttled == "M29,-4H41V101H29zM89,-4H91V101H89z"

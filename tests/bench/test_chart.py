from xml.etree import ElementTree

from bench.chart import chart
from bench.errors import BenchError
from bench.results import Figure, Series


def test_bars_are_in_proportion_and_only_for_waits_that_were_measured():
    waits = {
        "rockling": Series([[100, 200, 900]]),
        "<peer>": Series([[2000]]),
        "broken": Series([[5]], BenchError("it died")),
    }
    results = {Figure("busy", "ms"): waits, Figure("decode", "tokens/s"): waits}
    svg = ElementTree.fromstring(chart(results))
    ours, theirs = (int(bar.get("width")) for bar in svg.iterfind(".//{*}rect"))
    assert theirs == 10 * ours
    texts = [text.text for text in svg.iterfind(".//{*}text")]
    assert texts == ["busy: ms", "rockling", "200", "<peer>", "2,000"]

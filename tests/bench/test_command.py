import subprocess
import sys

from bench.options import Output


def bench(*arguments):
    command = [sys.executable, "-m", "bench", "--model", "absent.gguf", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False).stderr


def test_a_run_that_fails_leaves_the_last_results(tmp_path):
    chart, samples = tmp_path / "chart.svg", tmp_path / "samples.json"
    for file in chart, samples:
        file.write_text("earlier")
    assert "There is no file absent.gguf" in bench("--chart", chart, "--json", samples)
    assert chart.read_text() == samples.read_text() == "earlier"


def test_a_file_that_cannot_be_written_is_refused_before_the_run(tmp_path):
    assert "Invalid value for '--chart'" in bench("--chart", tmp_path / "absent/chart.svg")


def test_a_dash_stands_for_standard_output(capsysbinary):
    Output("wb")("-").write(b"samples")
    assert capsysbinary.readouterr().out == b"samples"

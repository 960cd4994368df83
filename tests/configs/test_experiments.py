"""The runner and the count of Table 4. Finished runs are stood in for by their files."""

import json
from pathlib import Path

import pytest

from benchmarks import cost, experiments
from bghr_jax import runs
from bghr_jax.config import load_config
from bghr_jax.data.atomic import write_whole


@pytest.fixture
def trainings(monkeypatch):
    """The options of each `bghr train` that was started. Seed N scores an AP50 of 0.5 + N / 10."""
    started = []

    def train(call, **_):
        started.append(options := dict(option[2:].split("=", 1) for option in call[4:]))
        (workdir := Path(options["workdir"])).mkdir()
        aps = {"ap": 0.2, "ap50": 0.5 + int(options["seed"]) / 10, "ap75": 0.1}
        scores = aps | {"per_class": {"plane": aps}, "angle_error": 3.0}
        rows = (
            {"step": step, "loss/box": 1, "loss/consistency": 1 / step, "watch/squares": 1 / step}
            for step in range(1, 11)
        )
        (workdir / runs.METRICS).write_text("".join(json.dumps(row) + "\n" for row in rows))
        # Last and whole, as a real run writes it: the table is rewritten while others train.
        write_whole(workdir / runs.SCORES, json.dumps(scores).encode())
        return experiments.subprocess.CompletedProcess(call, 0)

    monkeypatch.setattr(experiments.subprocess, "run", train)
    return started


def test_the_table_has_means_and_spreads_beside_the_paper_s_figures(trainings, tmp_path):
    assert experiments.main(["table1:bghr", "figure4:h2rbox", f"--out={tmp_path}"]) == 0
    table = (tmp_path / "results.md").read_text(encoding="utf-8")
    assert (
        "| `table1:bghr` | 3 of 3 | 20.0 ± 0.0 (39.75) | 60.0 ± 10.0 (71.44) | 10.0 ± 0.0 (38.05) "
        "| 3.0 ± 0.0 | 10.0 ± 0.0 | - |"
    ) in table
    assert "| `table1:bghr` | 3 of 3 | 60.0 ± 10.0 (88.21) | - (75.65) |" in table
    curves = (tmp_path / "curves.html").read_text(encoding="utf-8")
    assert curves.count("<polyline") == 4 and "figure4:h2rbox" in curves


def test_no_run_is_made_twice_by_another_table_or_by_a_repeated_command(trainings, tmp_path):
    command = ["figure4", "table8:1.45", f"--out={tmp_path}", "--seeds", "0"]
    experiments.main(command)
    assert [options["seed"] for options in trainings] == ["0", "0"]
    experiments.main([*command, "1"])
    assert [options["seed"] for options in trainings] == ["0", "0", "1", "1"]
    experiments.main([*command, "--steps=5"])
    assert [options["config.train.steps"] for options in trainings[4:]] == ["5", "5"]


@pytest.mark.parametrize("mistake", ["table5:nothing", "--config.method.name=nothing"])
def test_a_mistake_is_found_before_any_run_starts(mistake, trainings, tmp_path, capsys):
    assert experiments.main(["figure4", mistake, f"--out={tmp_path}"]) == 2
    assert "'nothing'" in capsys.readouterr().err and not trainings


def test_a_failed_run_is_reported_with_its_cause(tmp_path, capsys):
    command = ["table5:afsm", f"--data={tmp_path}/absent", f"--out={tmp_path}", "--seeds=0"]
    assert experiments.main(command) == 1
    printed = capsys.readouterr().out
    assert "failed with status 2" in printed and "absent" in printed and "0 of 1" in printed


def test_the_paper_s_network_has_the_size_that_table_4_gives():
    size = cost.size(load_config("table4:bghr"))
    assert size["parameters"] == pytest.approx(31.922459, abs=1e-7)
    assert size["gflops"] == pytest.approx(206.91, rel=0.03)

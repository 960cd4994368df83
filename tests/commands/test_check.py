import json
import subprocess
import sys
import tempfile

import pytest

from bghr_jax.commands import main
from tests.data.label_files import DOTA, lay_out, lay_out_format


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lay_out_format(tmp_path / "boats", "dota", DOTA + DOTA.splitlines()[0])


def test_check_describes_the_data_and_leaves_a_preview(data, tmp_path, capsys):
    for _ in range(2):
        assert main(["check", "--data", "boats", "--json", "new/summary.json"]) == 0
    summary = json.loads((tmp_path / "new/summary.json").read_text())
    assert (summary["images"], summary["objects"]) == (1, 3)
    assert summary["classes"] == {"ship": 2, "car": 1}
    out, err = capsys.readouterr()
    kinds = "exact", "unconfirmed", "masks", "horizontal", "upright"
    assert [summary[kind] for kind in kinds] == [2, 0, 0, 1, 1]
    assert "Objects: 3 (2 rotated, 1 horizontal;" in out and "warning: duplicate boxes (1)" in err
    assert "ship" in (tmp_path / "runs/check-boats.html").read_text()


def test_check_writes_nothing_into_the_data(data, tmp_path, monkeypatch):
    monkeypatch.chdir(data)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = {path: path.stat().st_mtime_ns for path in data.rglob("*")}
    assert main(["check", "--data", "."]) == 0
    assert main(["check", "--data", ".", "--json", "labelTxt/a.txt"]) == 2
    assert {path: path.stat().st_mtime_ns for path in data.rglob("*")} == before


def test_problems_set_the_exit_status(data, capsys):
    lay_out(data, {"labelTxt/a.txt": DOTA + "1 2 3\n4 5 6\n"})
    assert main(["check", "--data", "boats"]) == 2
    err = capsys.readouterr().err
    assert "a.txt:3" in err and "a.txt:4" in err


def test_check_imports_nothing_heavy(data):
    script = (
        "import sys; from bghr_jax.commands import main; main(['check', '--data', 'boats']);"
        "sys.exit(' '.join({'jax', 'rasterio', 'tensorflow_datasets'} & set(sys.modules)) or 0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)

import pytest

from bghr_jax import commands
from bghr_jax.config import Config, check, flatten, load_config, override, parse_value


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("train.steps", "12", 12),
        ("train.steps", "None", None),
        ("train.learning_rate", "1e-3", 0.001),
        ("augment.turn", "True", True),
        ("detect.refine", "none", "none"),
        ("tiling.scales", "(0.5, 1)", (0.5, 1.0)),
        ("train.reseed_at", "", ()),
        ("method.angle_free", "['tank','pond']", ("tank", "pond")),
        ("method.angle_free", "none", None),
    ],
)
def test_values_as_people_write_them(name, text, value):
    assert flatten(override(Config(), {name: parse_value(name, text)}))[name] == value


def test_an_overridden_setting_is_no_longer_automatic():
    small = load_config("small")
    check(small)
    assert set(small.auto) - set(override(small, {"train.steps": 5}).auto) == {"train.steps"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--config.train.stepz=1", "no setting train.stepz; did you mean train.steps"),
        ("--config.batch_size=1", "did you mean train.batch_size?"),
        ("--config.train=1", "no setting train"),
        ("--config.train.steps 5", "write --config.train.steps=VALUE"),
        ("--config.train.steps=many", "train.steps must be a whole number or none, not 'many'"),
        ("--config.train.batch_size=none", "train.batch_size must be a whole number"),
        ("--config.train.optimiser=adam", "must be adamw or muon or sgd, not 'adam'"),
        ("--config.tiling.scales=big", "must be a list such as a,b, each a number"),
        ("--config.augment.turn=maybe", "must be true or false"),
        ("--config.train.learning_rate=inf", "train.learning_rate must be finite"),
        ("--config.train.weight_decay=-1", "train.weight_decay must not be below 0"),
        ("--config.detect.nms_iou=50", "detect.nms_iou must be from 0 to 1"),
        ("--config.tiling.size=500", "tiling.size must be a multiple of 32"),
        ("--config.network.stage_widths=8,8", "must both list 2 to 4 stages"),
        ("--steps 0", "train.steps must be above 0"),
        ("--method yolo", "no method 'yolo'; there are: bghr"),
        ("--config dotta", "no such file or preset; presets:"),
        ("--config demo:row", "demo has no rows"),
        ("--processes 2", "give either --slurm, or --coordinator"),
        ("--coordinator first --processes 2 --process-id 0", "--coordinator is HOST:PORT"),
        ("--coordinator 127.0.0.1:1 --processes 2 --process-id 2", "--process-id must be"),
        ("--slurm", "started by srun"),
    ],
)
def test_a_bad_call_names_its_cause(options, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    assert commands.main(["train", *options.split()]) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def get_config():\n    return Confg()\n", "mine.py:2: NameError"),
        ("def get_config(:\n", "(mine.py, line 1)"),
        ("config = 1\n", "needs a function get_config()"),
    ],
)
def test_a_broken_config_file(source, message, tmp_path, capsys):
    (tmp_path / "mine.py").write_text(source)
    assert commands.main(["train", "--config", str(tmp_path / "mine.py")]) == 2
    assert message in capsys.readouterr().err

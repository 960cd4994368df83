from bghr_jax.commands.train import _default_workdir
from bghr_jax.config import load_config, override


def test_label_files_of_one_name_get_their_own_run_folders(tmp_path):
    def workdir(folder):
        (tmp_path / folder).mkdir()
        (path := tmp_path / folder / "data.yaml").touch()
        return _default_workdir("small", override(load_config("small"), {"data.path": str(path)}))

    assert workdir("ships").name == "small-ships-data-bghr-swarm" != workdir("cars").name

import shutil
from pathlib import Path

import pytest

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples/external_codes/own_code"


@pytest.fixture
def write_batch_scenario(tmp_path, monkeypatch):
    """Copies the example batch code to the working directory. The result replaces its command."""
    shutil.copytree(EXAMPLE_DIRECTORY, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    example = Path("leak.toml").read_text()

    def write_scenario(plant, parameters=""):
        text = example.replace('executable = "./tank.py"\narguments = ["tank.inp"]', plant)
        text = text.replace("[parameters]", f"[parameters]\n{parameters}")
        Path("leak.toml").write_text(text.replace("DIRECTORY", str(tmp_path)))
        return "leak.toml"

    return write_scenario

"""The recipe for a daily export, run by a shell as it is written. Functions stand in for the two programs."""

import re
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from guardian.commands.main import main

MANUAL = Path(__file__).parents[2] / "docs" / "backups.md"
HELP = CliRunner().invoke(main, ["backup", "export", "--help"]).stdout
RECIPES = {
    "manual": re.search(r"```sh\n([^`]*backup export[^`]*)```", MANUAL.read_text())[1],
    "help": re.search(r"set -o pipefail.*\n.*", HELP)[0],
}


def export(recipe, folder, guardian, age="cat"):
    """Returns whether the recipe succeeded, and what that day's file holds."""
    programs = f"guardian() {{ {guardian}; }}; age() {{ {age}; }}; date() {{ echo today; }}"
    done = subprocess.run(["bash", "-c", f"{programs}\n{recipe}"], cwd=folder)
    return done.returncode == 0, (folder / "prod-today.age").read_text()


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_only_a_rerun_that_succeeds_replaces_that_days_export(recipe, tmp_path):
    assert export(recipe, tmp_path, "printf good") == (True, "good")
    assert export(recipe, tmp_path, "printf half; return 2") == (False, "good")
    assert export(recipe, tmp_path, "printf whole", age="return 1") == (False, "good")
    assert export(recipe, tmp_path, "printf newer") == (True, "newer")
    assert [file.name for file in tmp_path.iterdir()] == ["prod-today.age"]

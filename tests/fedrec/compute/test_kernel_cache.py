"""A kernel is compiled once for its content, wherever its file lies."""

import subprocess
import sys
from pathlib import Path

SOURCE = """
from fedrec.compute.parallel import kernel
from fedrec.progress import telling_of_steps
from constants import STEP
from helpers import scaled

@kernel
def stepped(number):
    return scaled(number) + STEP

with telling_of_steps(print):
    print(stepped(1))
"""
HELPERS = """
from fedrec.compute.parallel import subroutine

@subroutine
def scaled(number):
    return {} * number
"""


def test_a_copy_is_not_compiled_again_unless_what_it_builds_in_has_changed(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "kernels"))

    def ran(folder, step, factor=1):
        Path(folder).mkdir()
        Path(folder, "constants.py").write_text(f"STEP = {step}")
        Path(folder, "helpers.py").write_text(HELPERS.format(factor))
        Path(folder, "program.py").write_text(SOURCE)
        out = subprocess.check_output([sys.executable, f"{folder}/program.py"], text=True)
        return "Compiling" in out, int(out.split()[-1])

    assert [ran("a", 1), ran("b", 1), ran("c", 2)] == [(True, 2), (False, 2), (True, 3)]
    assert ran("d", 1, factor=10) == (True, 11)

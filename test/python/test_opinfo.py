import re
import runpy
import subprocess
import sys
from pathlib import Path


def test_a_sample_of_the_database(device):
    program = Path(__file__).with_name("opinfo.py")
    command = [sys.executable, program, f"--device={device.type}", "--ops=36", "--samples=3"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"native: (\d+)", done.stdout)[1]) >= 12, done.stdout


def test_the_table_of_ops_is_current():
    tool = runpy.run_path(Path(__file__).parents[2] / "tools/list-ops.py")
    # An older PyTorch has fewer decompositions.
    listed, native = (
        set(re.findall("`(.*?)`", x)) for x in (tool["PAGE"].read_text(), tool["make_table"]())
    )
    assert "`cumsum`" in tool["make_table"]()
    assert native <= listed, "Run `make docs`."

import re
import subprocess
import sys
from pathlib import Path


def test_a_sample_of_the_database(device):
    program = Path(__file__).with_name("opinfo.py")
    command = [sys.executable, program, f"--device={device.type}", "--ops=36", "--samples=3"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"native: (\d+)", done.stdout)[1]) >= 12, done.stdout

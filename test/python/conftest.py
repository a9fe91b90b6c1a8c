import pytest
import torch

from harness import Harness
from torch_xopt.executable import Executable


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="cpu, for the emulator, or cuda")


@pytest.fixture
def device(request):
    return torch.device(request.config.getoption("--device"))


@pytest.fixture
def emulator_only(device):
    if device.type != "cpu":
        pytest.skip("on a GPU this would be a device-side assert, which ends the process's context")


@pytest.fixture(autouse=True)
def _fresh_state(device):
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def xopt(monkeypatch, device):
    harness = Harness(device)
    call = Executable.__call__

    def record(self, args):
        results = call(self, args)
        harness.ran.append(self.report)
        return results

    monkeypatch.setattr(Executable, "__call__", record)
    return harness

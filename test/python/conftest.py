import pytest
import torch
import torch._inductor.config
from torch._dynamo.backends.common import aot_autograd

from harness import Harness
from torch_xopt import compile_fx, toolchain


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
def cache_folder(monkeypatch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XOPT_CACHE_DIR", str(folder))
    return folder


@pytest.fixture(autouse=True)
def _fresh_state(device):
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def compilations(monkeypatch):
    calls, run = [], toolchain._run
    monkeypatch.setattr(toolchain, "_run", lambda *args: calls.append(args) or run(*args))
    return calls


@pytest.fixture(params=[torch.no_grad, torch.inference_mode])
def both_modes(request):
    with request.param():
        yield


@pytest.fixture(params=["auto_functionalized", "auto_functionalized_v2"])
def both_forms(request, xopt):
    """The backend asks for the first form, so the second comes by way of `compile_fx`."""
    if request.param.endswith("2"):
        xopt.backend = aot_autograd(fw_compiler=compile_fx, keep_inference_input_mutations=True)
    with torch._inductor.config.patch(enable_auto_functionalized_v2=True):
        yield


@pytest.fixture
def xopt(monkeypatch, device):
    harness = Harness(device)
    harness.watch(monkeypatch)
    return harness

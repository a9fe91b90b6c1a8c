"""The demo, the example and the benchmarks, as users run them."""

import subprocess
import sys
from pathlib import Path

import pytest
import tokenizers
import transformers

ROOT = Path(__file__).parents[2]


def run(*arguments, cwd=ROOT):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def save_model(folder, kind, **settings):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(64)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2} | settings
    config = transformers.AutoConfig.for_model(kind, vocab_size=64, intermediate_size=64, **sizes)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_the_demo(tmp_path, kind):
    save_model(tmp_path, kind)
    output = run(
        "-m", "torch_xopt.demo", "--model=.", "--tokens=4", "--prompt=w3 w4 w5", cwd=tmp_path
    )
    assert "All 4 tokens are eager's." in output
    assert "fallbacks: 0" in output
    assert ".entry attention" in Path(output.split("Its PTX: ")[1].splitlines()[0]).read_text()


def test_the_engine_gives_each_request_what_it_gives_alone(tmp_path):
    save_model(tmp_path, "llama", num_hidden_layers=2, num_key_value_heads=1, initializer_range=0.3)
    prompts = [" ".join(f"w{i * n % 61}" for i in range(n)) for n in (3, 40, 1, 19, 8)]
    # The requests need 9 pages, so some wait for those of others.
    flags = f"--model={tmp_path}", "--pages=6", "--tokens=9", "--check"
    lines = run("examples/engine.py", *flags, *prompts).splitlines()
    assert lines[len(prompts) :] == ["Each request got what it gives alone."]


def test_the_attention_benchmark():
    output = run("benchmarks/attention.py")
    assert [output.count(name) for name in ("xopt paged", "xopt dense", "Flash")] == [4, 2, 2]


def test_the_startup_benchmark():
    assert "from load to the first result" in run("benchmarks/startup.py", "--without-inductor")


def test_the_custom_op_example():
    output = run("examples/custom_op.py")
    assert "[50.0, 50.0, 50.0]" in output
    assert "[75.0, 75.0, 100.0, 100.0, 100.0]" in output
    assert "launches: 2" in output


def test_the_decode_benchmark():
    cases = "tiny,transformers,1,16", "tiny,vllm,3,16,2"
    output = run("benchmarks/decode.py", *cases, "--runners", "xopt")
    rows = [line.split()[0] for line in output.splitlines() if "x floor" in line]
    assert rows == ["eager", "xopt"] * 2


def test_the_copies_benchmark():
    script = "import copies; print(copies.measure(copies.readers, 100))"
    assert float(run("-c", script, cwd=ROOT / "benchmarks")) >= 0


def test_the_products_benchmark():
    rows = run("benchmarks/products.py", "--rows", "1", "8").splitlines()[-2:]
    assert [row.split()[:2] for row in rows] == [["1", "64x256"], ["8", "64x256"]]

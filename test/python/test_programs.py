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


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_the_demo(tmp_path, kind):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(64)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tmp_path)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(kind, vocab_size=64, intermediate_size=64, **sizes)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)

    output = run(
        "-m", "torch_xopt.demo", "--model=.", "--tokens=4", "--prompt=w3 w4 w5", cwd=tmp_path
    )
    assert "All 4 tokens are eager's." in output
    assert "fallbacks: 0" in output
    assert ".entry attention" in Path(output.split("Its PTX: ")[1].splitlines()[0]).read_text()


def test_the_custom_op_example():
    output = run("examples/custom_op.py")
    assert "[50.0, 50.0, 50.0]" in output
    assert "[75.0, 75.0, 100.0, 100.0, 100.0]" in output
    assert "launches: 2" in output


def test_the_decode_benchmark():
    output = run("benchmarks/decode.py", "--models", "tiny", "--runners", "eager", "xopt")
    assert [line.split()[1] for line in output.splitlines()[-3:]] == ["floor", "eager", "xopt"]


def test_the_copies_benchmark():
    script = "import copies; print(copies.measure(copies.readers, 100))"
    assert float(run("-c", script, cwd=ROOT / "benchmarks")) >= 0


def test_the_matvec_benchmark():
    assert "cuBLAS" in run("benchmarks/matvec.py")

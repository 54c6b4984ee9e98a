"""`qreduce assess`, `python -m qreduce.perplexity`, and the private daemon that it uses."""

import json
import os
from pathlib import Path
from xml.etree import ElementTree

import pytest
from harness import BIN, ROOT, must_run, run
from ranks import PYTHON, SETTINGS, require

ENVIRONMENT = os.environ | SETTINGS | {"QREDUCE_BACKEND": "cpu"}
TEXT = ROOT / "tests/bench/opticks.txt"

# A step has three calls. With an argument, it prints the errors that it really gets.
JOB = """
import json, sys, numpy as np, qreduce
with qreduce.Communicator("g") as comm:
    errors = []
    for step in range(4):
        for shape, size in [((64, 512), 1), ((64, 512), 100), ((5000,), 1)]:
            parts = [np.random.default_rng([step, rank]).standard_t(3, shape) for rank in (0, 1)]
            parts = [np.float32(size * part) for part in parts]
            exact = parts[0] + parts[1]
            result = comm.all_reduce(parts[comm.rank], codec="q4")
            errors.append(float(np.linalg.norm(result - exact) / np.linalg.norm(exact)))
    assert sys.argv[1:] or max(errors) == 0
    if sys.argv[1:] and comm.rank == 0:
        print(json.dumps(errors))
"""
MPIRUN = ("mpirun", "-np", 2, PYTHON, "-c", JOB)


def assess(folder, *words):
    return run(BIN / "qreduce", "assess", *words, env=ENVIRONMENT, cwd=folder)


def test_a_job_runs_exactly_and_the_report_predicts_its_errors(tmp_path):
    require("numpy")
    result = assess(tmp_path, "--", *MPIRUN)
    assert result.returncode == 0, result.stderr
    assert "2 ranks, 3 calls in a step" in result.stdout
    assert result.stdout.count("64 x 512") == 2

    (group,) = json.loads((tmp_path / "qreduce-assess.json").read_text())["groups"]
    real = must_run(BIN / "qreduce", "run", "--", *MPIRUN, "lossy", env=ENVIRONMENT).stdout
    assert [(place["place"], place["calls"]) for place in group["places"]] == [
        (0, 4),
        (1, 4),
        (2, 4),
    ]
    for place in group["places"]:
        q8, q4 = place["codecs"]["q8"], place["codecs"]["q4"]
        assert q4["error"] == pytest.approx(
            sum(json.loads(real)[place["place"] :: 3]) / 4, rel=0.05
        )
        assert 0 < q8["error"] < q4["error"] / 8
        assert q4["saved_bytes"] / place["bytes"] == pytest.approx(1 - 4.5 / 32, abs=0.005)
    plot = ElementTree.parse(tmp_path / "qreduce-assess.svg")
    assert len(plot.findall(".//{*}circle")) == 3 * 6


def test_the_calls_to_sample_and_the_period_can_be_named(tmp_path):
    require("numpy")
    options = ("--json", "-o", "a b", "--skip", 3, "--calls", 2, "--period", 6)
    (group,) = json.loads(assess(tmp_path, *options, "--", *MPIRUN).stdout)["groups"]
    assert [place["place"] for place in group["places"]] == [3, 4]
    assert (tmp_path / "a b.svg").exists()


def test_the_backends_blocking_calls_have_their_rows(tmp_path):
    require("torch")
    script = """if True:
        import torch, torch.distributed as dist, qreduce.torch
        dist.init_process_group("qreduce", store=dist.HashStore(), rank=0, world_size=1)
        for _ in range(3):
            dist.all_reduce(torch.randn(64, 512))"""
    (group,) = json.loads(assess(tmp_path, "--json", "--", PYTHON, "-c", script).stdout)["groups"]
    assert {place["row_length"] for place in group["places"]} == {512}


def test_an_mpi_program_needs_no_change(tmp_path):
    job = ("mpirun", "-np", 2, BIN / "qreduce-mpi-program", "sizes")
    result = assess(tmp_path, "--", *job)
    assert result.returncode == 0, result.stderr
    assert "700003" in result.stdout


def test_what_goes_wrong_is_named(tmp_path):
    assert "made no call" in assess(tmp_path, "--", "true").stderr
    assert assess(tmp_path, "--", "sh", "-c", "exit 7").returncode == 7
    unwritable = assess(tmp_path, "-o", "missing/report", "--", "touch", "ran")
    assert "cannot write a report" in unwritable.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_private_daemon_lasts_as_long_as_its_block(tmp_path):
    script = """if True:
        import os, qreduce
        with qreduce.private_daemon() as folder, qreduce.Communicator("g", 0, 1) as comm:
            comm.barrier()
        print(folder, os.environ["QREDUCE_RUNTIME_DIR"], sep="\\n")
        qreduce.Communicator("g", 0, 1)"""
    require("numpy")
    result = run(PYTHON, "-c", script, env=ENVIRONMENT | {"QREDUCE_RUNTIME_DIR": str(tmp_path)})
    folder, restored = result.stdout.splitlines()
    assert (Path(folder).exists(), restored) == (False, str(tmp_path))
    assert "qreduce.private_daemon()" in result.stderr.splitlines()[-1]


@pytest.fixture(scope="module")
def small_llama(tmp_path_factory):
    """Its folder, and its own perplexity on the text's first 256 tokens."""
    require("torch", "transformers", "tqdm")
    script = """if True:
        import sys, tokenizers, torch, transformers as t
        words = open(sys.argv[2]).read().split()
        numbers = {word: number for number, word in enumerate(dict.fromkeys(words))}
        splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel(numbers, words[0]))
        splitter.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
        t.PreTrainedTokenizerFast(tokenizer_object=splitter).save_pretrained(sys.argv[1])
        torch.manual_seed(0)
        shape = dict(hidden_size=128, intermediate_size=256, num_attention_heads=4)
        shape |= dict(vocab_size=len(numbers), num_hidden_layers=3)
        config = t.LlamaConfig(initializer_range=0.1, **shape)
        (model := t.LlamaForCausalLM(config)).save_pretrained(sys.argv[1])
        tokens = torch.tensor([[numbers[word] for word in words[:257]]])
        print(model(tokens, labels=tokens).loss.exp().item())"""
    folder = tmp_path_factory.mktemp("model")
    return folder, float(must_run(PYTHON, "-c", script, folder, TEXT, env=ENVIRONMENT).stdout)


def perplexity(*words):
    return run(PYTHON, "-m", "qreduce.perplexity", *words, env=ENVIRONMENT)


def test_perplexity_is_the_models_own_and_grows_with_the_codecs_error(small_llama):
    folder, expected = small_llama
    result = perplexity(folder, TEXT, "--tokens", 256, "--codecs", "q8", "q3", "--json")
    assert "5/5" in result.stderr
    exact, q8, _, q3, fed = json.loads(result.stdout)["results"]
    assert exact["perplexity"] == pytest.approx(expected, rel=0.002)
    assert exact["kl"] == 0 < q8["kl"] < fed["kl"] < q3["kl"]


def test_a_text_that_cannot_be_read_is_named(small_llama, tmp_path):
    (text := tmp_path / "text").write_text("light and colours", encoding="utf-16")
    result = perplexity(small_llama[0], text)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert f"{text} is not in UTF-8" in result.stderr

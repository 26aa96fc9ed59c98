"""What each stage runs, and for how long it may."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .commands import Command
from .runner import Stage, Unavailable, Waves

ROOT = Path(__file__).parents[2]
TESTS = ROOT / "tests/py"
PYTHON = sys.executable
NATIVE_TESTS = ROOT / "hetu_cuda_tests"

NO_FALLBACKS = {"HETU_CUDA_FALLBACKS": "error"}
EVERY_LINE = "."
REHEARSAL_SLOWDOWN = 10
NATIVE_SHARDS = 4

# The files that most depend on the GPU's kernels, memory and graphs, and that fit in the stage.
SELECTED_TESTS = [
    *("gpu", "attention", "batch_norm", "precision", "optimizers", "embeddings", "dropout", "executor", "feeds"),
    *("ndarray", "profile", "random_graphs", "random_convolutions", "quantization", "key_value_cache"),
    "masked_attention",
]
SELECTED_OPERATOR_TESTS = ["test_value_with_shapes_known_at_construction", "test_gradients"]
HALF_PRECISION_TESTS = "test_half_precision_pytorch.py"
SEVERAL_GPUS_TEST = "test_collectives.py::test_collectives_with_a_gpu_for_each_rank"

# For benchmarks/bf16_training.py. Hetu and PyTorch are on the GPU at once, which bounds some batches.
FIRST_MODELS = ["gpt2", "resnet50"]
FURTHER_MODELS = ["gpt2-dropout", "gpt2-50257", "llama --batch=2", "vit --batch=128", "bert", "dlrm"]

# These fill an H100.
LARGE_WORKLOADS = [
    "mlp:batch=8192,inputs=4096,hidden=4096",
    "cnn:batch=1024,width=64,side=56",
    "resnet:batch=256,width=64,side=64",
    "transformer:batch=32,length=512,width=1024,heads=16,layers=8,vocab=1024",
    "lstm:batch=2048,steps=64,inputs=256,hidden=1024",
    "wdl:batch=32768,rows=10000000,dim=64,hidden=1024",
    "gcn:nodes=1000000,inputs=128,hidden=256",
]


def output_of(*arguments: str | Path) -> str:
    """Of a short query. What it says of an error reaches the terminal."""
    return subprocess.run(arguments, stdout=subprocess.PIPE, text=True, timeout=15, check=True).stdout


def native_tests(name: str, pattern: str, **environment: str) -> Command:
    arguments: list[str | Path] = [NATIVE_TESTS, f"--gtest_filter={pattern}", "--gtest_color=no"]
    return Command(name, arguments, r"^\[  PASSED  \] [1-9]", environment)


def rungs(graphs: str) -> list[Command]:
    """Each is a process of its own, since one fault spoils all of a process's later work on the GPU."""
    names = re.findall(r"^  (\w+)", output_of(NATIVE_TESTS, "--gtest_list_tests", "--gtest_filter=Ladder.*"), re.M)
    if not names:
        raise LookupError(f"{NATIVE_TESTS.name} has no ladder")
    environment = {"HETU_CUDA_GRAPHS": graphs, **NO_FALLBACKS}
    return [native_tests(f"{name} (graphs={graphs})", f"Ladder.{name}", **environment) for name in names]


def located(test: str) -> str:
    """Adds the folder to a test file's name, which "::" and a function's may follow."""
    [path] = TESTS.rglob(test.partition("::")[0])
    return str(path.parent / test)


def python_tests(name: str, tests: Sequence[str], *options: str, processes: int, **environment: str) -> Command:
    """Without `tests`, it runs them all."""
    # Some of a host's own plugins warn as they start, and our settings make every warning an error.
    plugins = ["-p", "xdist.plugin", "-p", "pytest_timeout", "-p", "gpu_check.pytest_plugin"]
    environment |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OMP_NUM_THREADS": "2"}
    workers = min(processes, len(os.sched_getaffinity(0)))
    # By default pytest would also capture, and then lose, what native code prints before it aborts.
    output = ["--capture=sys", "--tb=short", "--color=no", "-rsfE"]
    options = ("--device=gpu", f"--numprocesses={workers}", "--max-worker-restart=100", *output, *options)
    arguments = [PYTHON, "-m", "pytest", *plugins, *options, *([*map(located, tests)] or [str(TESTS)])]
    return Command(name, arguments, r"\b\d+ passed", environment, figures=r"^\d+ (passed|failed)")


def benchmark(script: str, *arguments: str) -> list[str | Path]:
    return [PYTHON, ROOT / "benchmarks" / script, *arguments]


@dataclass(frozen=True)
class Checks:
    """In a rehearsal, gpu(0) is the tests' stand-ins for CUDA, PyTorch runs on the CPU, and sizes are tiny."""

    logs: Path
    scratch: Path
    rehearsal: bool

    def default_stages(self) -> list[Stage]:
        """With the installation, they take less than nine minutes."""
        return self.paced(
            Stage("versions", 30, self.versions),
            Stage("ladder", 60, self.ladder),
            Stage("training", 50, self.training),
            Stage("tests", 150, self.tests),
            Stage("models", 160, lambda: self.models(FIRST_MODELS)),
            Stage("sanitizer", 70, self.sanitizer),
        )

    def further_stages(self) -> list[Stage]:
        return self.paced(
            Stage("suite", 520, self.suite),
            Stage("more-models", 520, lambda: self.models(FURTHER_MODELS)),
            Stage("compiled", 520, lambda: self.models(FIRST_MODELS, "--compile")),
            Stage("compiled-text", 520, lambda: self.models(FURTHER_MODELS[:3], "--compile")),
            Stage("compiled-rest", 520, lambda: self.models(FURTHER_MODELS[3:], "--compile")),
            Stage("races", 520, self.races),
            Stage("collectives", 300, self.collectives),
            Stage("benchmark", 520, lambda: self.workloads([])),
            Stage("large", 520, lambda: self.workloads(LARGE_WORKLOADS)),
            Stage("compiled-large", 520, lambda: self.workloads(LARGE_WORKLOADS, "torch,torch-compile")),
        )

    def paced(self, *stages: Stage) -> list[Stage]:
        return [replace(each, seconds=each.seconds * (REHEARSAL_SLOWDOWN if self.rehearsal else 1)) for each in stages]

    @property
    def device(self) -> str:
        """For work that would take the stand-ins too long, or that PyTorch shares."""
        return "cpu" if self.rehearsal else "gpu"

    def hang_timeout(self, seconds: int) -> list[str]:
        """Ends the worker of a test that hangs, even in native code, so that the other tests go on."""
        return [] if self.rehearsal else [f"--timeout={seconds}", "--timeout-method=thread"]

    def versions(self) -> Waves:
        versions, properties = ([PYTHON, "-m", f"gpu_check.{name}"] for name in ("versions", "device_properties"))
        commands = [
            Command("Hetu and its libraries", versions, r"^GPU: +\d+ usable", figures=EVERY_LINE),
            Command("device.json", [*properties, self.logs / "device.json"], '"deviceVer"', figures=EVERY_LINE),
        ]
        if self.rehearsal:
            loaded = r"^GPU: .*(no NVIDIA driver|finds no GPU|usable)"
            commands.append(Command("the real plugin", versions, loaded, {"HETU_CUDA_PLUGIN": ""}, "^(GPU|Loaded):"))
        return [commands]

    def ladder(self) -> Waves:
        return [rungs(graphs) for graphs in ("0", "require")]

    def training(self) -> Waves:
        sizes = ["--batch=8", "--steps=3"] if self.rehearsal else []
        compare = [PYTHON, "-m", "gpu_check.first_losses", *sizes]
        environment = {"PYTHONPATH": f"{os.environ['PYTHONPATH']}:{ROOT}/examples", **NO_FALLBACKS}
        device = self.device
        train: list[str | Path] = [PYTHON, ROOT / "examples/mnist.py", f"--device={device}", "--output", self.scratch]
        at_least_96 = r"Held-out accuracy: (9[6-9]|100)\."
        return [
            [Command("first losses", compare, "^The losses agree", environment, "^(GPU|CPU|The losses)")],
            [Command(f"quick start on the {device.upper()}", train, at_least_96, NO_FALLBACKS, "^(Trained|Held-out)")],
        ]

    def tests(self) -> Waves:
        selection = [f"test_{name}.py" for name in SELECTED_TESTS]
        selection += [f"test_operators.py::{name}" for name in SELECTED_OPERATOR_TESTS]
        options, sizes = self.hang_timeout(60), "real"
        if self.rehearsal:
            # All files are still collected, which shows that the host has what they import.
            options, sizes = ["-k", "replayed or test_batch_norm"], "small"
        # In several processes, for the same reason as the rungs.
        shards = [{"GTEST_TOTAL_SHARDS": str(NATIVE_SHARDS), "GTEST_SHARD_INDEX": str(n)} for n in range(NATIVE_SHARDS)]
        native = [native_tests(f"native {n + 1}", "-Ladder.*", **shard) for n, shard in enumerate(shards)]
        python = python_tests("Python", selection, *options, processes=12, HETU_TEST_GRAPHS="20")
        options = [*self.hang_timeout(60), "-k", sizes]
        half = python_tests("half precision", [HALF_PRECISION_TESTS], *options, processes=2, **NO_FALLBACKS)
        return [[*(replace(each, figures=r"^\[  PASSED") for each in native), python, half]]

    def models(self, models: Sequence[str], *options: str) -> Waves:
        options += ("--tiny",) if self.rehearsal else ()
        figures = "^(Model|Fallbacks|- |Hetu|PyTorch|Eager|Compiled|The losses)"
        scripts = {model: benchmark("bf16_training.py", *model.split(), *options) for model in models}
        return [[Command(model, script, "^The losses agree", figures=figures)] for model, script in scripts.items()]

    def sanitized(self, commands: Sequence[Command], tool: str, *options: str) -> list[Command]:
        if self.rehearsal:
            # compute-sanitizer does not start without a driver, and the stand-ins have a checker of their own.
            return [replace(each, name=f"AddressSanitizer for {tool} {each.name}") for each in commands]
        program = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
        if program is None:
            raise Unavailable("compute-sanitizer, a part of the CUDA toolkit, is not on the PATH")
        # Hetu checks every status itself, and NVIDIA's libraries make calls that they expect to fail.
        prefix = [program, "--tool", tool, "--report-api-errors", "no", "--error-exitcode", "1", *options]
        refusal = "Device not supported"
        return [
            replace(each, name=f"{tool} {each.name}", arguments=[*prefix, *each.arguments], unsupported=refusal)
            for each in commands
        ]

    def sanitizer(self) -> Waves:
        return [self.sanitized(rungs("0"), "memcheck")]

    def races(self) -> Waves:
        kernels = [native_tests("kernels", "Gpu/*/f32")]
        ours = "--kernel-name", "kns=gpu_kernels"  # These two tools report some of cuDNN's kernels.
        commands = self.sanitized(kernels, "racecheck", *ours) + self.sanitized(kernels, "synccheck", *ours)
        return [commands + self.sanitized(kernels, "memcheck")]

    def suite(self) -> Waves:
        # This one counts the passing cases of the ONNX version that the project pins, and a host may have another.
        options = [*self.hang_timeout(300), f"--ignore={located('test_onnx_nodes.py')}"]
        chosen = "replayed" if self.rehearsal else "not a_gpu_for_each_rank"
        return [[python_tests("Python", [], *options, "-k", chosen, processes=12)]]

    def collectives(self) -> Waves:
        usable = re.findall(r"^GPU: +(\d+) usable", output_of(PYTHON, "-m", "hetu", "info"), re.M)
        if not usable or int(usable[0]) < 2:
            raise Unavailable("NCCL between ranks needs two GPUs")
        replicas = benchmark("replicas.py", f"--device={self.device}", "mlp")
        job = [PYTHON, "-m", "hetu.heturun", "-n", usable[0], *replicas]
        return [
            [python_tests("tests", [SEVERAL_GPUS_TEST], processes=0)],
            [Command("replicas", job, "Geometric mean", figures="times as fast")],
        ]

    def workloads(self, specifications: Sequence[str], peers: str = "") -> Waves:
        if self.rehearsal:
            specifications = ["--rounds=1", *([re.sub(r"=\d+", "=8", each) for each in specifications] or ["mlp"])]
        peers = peers or ("torch,jax" if importlib.util.find_spec("jax") else "torch")
        arguments = benchmark("run.py", f"--device={self.device}", f"--peers={peers}", *specifications)
        # The mean is 0 if Hetu has failed in any workload, or disagrees with its peer.
        return [[Command("float32", arguments, r"geometric mean (?!0\.00)", figures="ms/step|agrees|DIFFERS|mean")]]

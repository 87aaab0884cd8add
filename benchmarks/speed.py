"""Images a second: the whole `label` command on an empty store, against the bare networks.

A bare network is loaded and warm, and is given pixels that are ready. The command is timed from
start to end on EuroSAT, with no early exit from an encoder. The limit is the rate if all of a
network's blocks were 8-bit matrix products of their own shapes, and nothing else took any time.
"""

import math
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common import distinct_images, in_another_process, measured, parser, print_table
from manyshot.core.options import Hardware
from manyshot.core.streams import CORES
from manyshot.encoders.checkpoint import fetch_checkpoint
from manyshot.encoders.graphs import GraphBuilder
from manyshot.encoders.hardware import load_tower
from manyshot.encoders.presets import PRESETS
from manyshot.encoders.tower import Stage
from manyshot.encoders.weights import Weights

SECONDS = 6
"""For which each bare network is timed."""
TASKS = {"local:fast": (9000, 100), "local": (500, 16)}
"""The images to label, and the examples of each class."""
BATCH_SIZES = {112: 16, 224: 4}
INSTRUCTIONS = ("avx2", "avx512_f", "avx512_bf16", "avx512_vnni", "avx_vnni", "amx_tile", "neon")
PEERS = ("PyTorch, float32", "PyTorch, bfloat16", "OpenVINO")
OURS, COMMAND, LIMIT = "manyshot's encoder", "The whole command", "The limit"


def calls_a_second(calls, seconds):
    """Each call is repeated on a thread of its own."""

    def rate(call):
        started, count = time.monotonic(), 0
        while not count or time.monotonic() - started < seconds:
            call()
            count += 1
        return count / (time.monotonic() - started)

    with ThreadPoolExecutor(len(calls)) as pool:
        [*pool.map(lambda call: call(), calls)]
        return sum(pool.map(rate, calls))


def peer_rates(spec, seconds):
    # OpenVINO reports that it was imported, unless this module cannot be.
    sys.modules["openvino_telemetry"] = None
    import openvino
    import torch
    import transformers

    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(CORES)

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            model = transformers.AutoModel.from_pretrained(fetch_checkpoint(spec.name).folder)
            self.vision = getattr(model, "vision_model", model)

        def forward(self, pixels):
            return self.vision(pixels).pooler_output

    def on_pytorch(network, pixels):
        call = partial(torch.inference_mode()(network), pixels)
        return len(pixels) * calls_a_second([call], seconds)

    def on_openvino(network, pixels):
        model = openvino.convert_model(network, example_input=pixels[:2], input=[[*pixels.shape]])
        compiled = openvino.compile_model(model, "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"})

        def infer(request):
            request.start_async(pixels.numpy())
            request.wait()

        streams = range(compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS"))
        calls = [partial(infer, compiled.create_infer_request()) for _ in streams]
        return len(pixels) * calls_a_second(calls, seconds)

    network, pixels = Network().eval(), torch.randn(BATCH_SIZES[spec.size], 3, spec.size, spec.size)
    full, converted = on_pytorch(network, pixels), on_openvino(network, pixels)
    has = torch.cpu.get_capabilities()
    few = pixels if has.get("avx512_bf16") or has.get("bf16") else pixels[:1]  # Else it is slow.
    half = on_pytorch(network.bfloat16(), few.bfloat16())
    return dict(zip(PEERS, (full, half, converted), strict=True))


def our_rate(spec, seconds):
    tower = load_tower(fetch_checkpoint(spec.name), spec.size, True, Hardware(device="cpu"))
    shape = BATCH_SIZES[spec.size], spec.size, spec.size, 3
    pixels = [*np.random.default_rng(0).integers(0, 256, shape, np.uint8)]
    return len(pixels) * calls_a_second([partial(tower.encode_images, pixels)] * CORES, seconds)


def limit(spec, seconds):
    import onnxruntime  # After manyshot, which turns its telemetry off.

    weights, draw = Weights(fetch_checkpoint(spec.name)), np.random.default_rng(0)
    width, blocks = weights.config["hidden_size"], weights.config["num_hidden_layers"]
    tokens = (spec.size // weights.config["patch_size"]) ** 2 + (not weights.checkpoint.reads_text)
    graph, rows, inputs = GraphBuilder(), tokens * BATCH_SIZES[spec.size], {}
    shapes = [layer.weight.shape for layer in weights.block(0)]
    for name, shape in zip("abcdef", shapes, strict=True):
        inputs[name] = draw.integers(0, 256, (rows, shape[0]), np.uint8)
        levels = graph.input(name, np.uint8, [rows, shape[0]])
        sums = graph("MatMulInteger", levels, draw.integers(-64, 64, shape, np.int8))
        graph.output(f"{name}_first", graph("Cast", graph("Gather", sums, 0), to=1))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.to_bytes(), options)
    linear, attention = sum(map(math.prod, shapes)), 2 * tokens * width
    calls = calls_a_second([partial(session.run, None, inputs)] * CORES, seconds / 2)
    return calls * rows * linear / (blocks * tokens * (linear + attention))


def bare_rates(spec, seconds):
    ours = {OURS: our_rate(spec, seconds), LIMIT: limit(spec, seconds)}
    return peer_rates(spec, seconds) | ours


def command(folder, model, images, shots):
    """The run, and how many stages of the encoders it took in all."""
    with tempfile.TemporaryDirectory() as scratch:
        unlabelled = distinct_images(folder / "test", Path(scratch, "images"), images)
        run = measured(
            *(stages := Path(scratch, "stages"), "label", unlabelled, "-e", folder / "examples"),
            *("--shots", shots, "--model", model, "--device", "cpu"),
            *("--store", scratch, "-o", Path(scratch, "labels.csv")),
            module="benchmarks.whole_route",
        )
        return run, int(stages.read_text())


def compare(folder, model, scale):
    command(folder, model, 1, 1)  # Its graphs are built once for a machine.
    each = [in_another_process(bare_rates, spec, scale * SECONDS) for spec in PRESETS[model]]
    rates = {name: 1 / sum(1 / one[name] for one in each) for name in each[0]}
    run, stages = command(folder, model, *(math.ceil(scale * n) for n in TASKS[model]))
    images = run.summary["labelled"] + run.summary["examples"]
    rates[COMMAND], peer = images / run.seconds, max(rates[name] for name in PEERS)
    print(
        f"\n`{model}`: {images:,} images, examples included, in {run.seconds:.0f} s. Its encoders "
        f"have {len(Stage) * len(each)} stages, and {stages / images:.2f} ran for each image.",
        "It also took a close look, which no peer does." * run.summary["looked_closely"],
        end="\n\n",
    )
    print_table(
        ["Run", "Images a second", "Times the fastest peer", "Share of the limit"],
        (
            [name, f"{rate:.2f}", f"{rate / peer:.2f}", f"{rate / rates[LIMIT]:.0%}"]
            for name, rate in sorted(rates.items(), key=lambda pair: pair[1])
        ),
    )


def instructions():
    import torch

    return [*filter(torch.cpu.get_capabilities().get, INSTRUCTIONS)]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--models", nargs="+", choices=TASKS, default=TASKS)
    arguments.add_argument("--scale", type=float, default=1, help="of every sample's size")
    given = arguments.parse_args()
    print(f"{CORES} cores with", *in_another_process(instructions))
    for model in given.models:
        compare(given.data / "eurosat", model, given.scale)


if __name__ == "__main__":
    main()

"""Both built-in encoders on the CPU in each precision, against plain transformers loops.

Every image goes through both whole networks. Choose the cores with `taskset`.
"""

import argparse
from functools import partial

import onnxruntime
import torch

from benchmarks.random_models import (
    from_files_to_a_new_store,
    models_and_images,
    plain_loop,
    print_rates,
    rate,
)
from manyshot.encoders.hardware import Hardware, cpu_instructions
from manyshot.encoders.presets import ModelCache
from manyshot.streams import CORES

PLAIN_BATCH = 16


def speeds(specs, paths, repeats, precisions):
    for precision in precisions:
        loop = plain_loop(specs, "cpu", precision, PLAIN_BATCH)
        yield f"A plain loop, {precision}", rate(loop, paths, repeats)
    for precision in (*precisions, "int8"):
        run = partial(from_files_to_a_new_store, specs, ModelCache(), Hardware("cpu", precision))
        yield f"manyshot, {precision}", rate(run, paths, repeats)


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--images", type=int, default=64)
    arguments.add_argument("--repeats", type=int, default=3)
    arguments.add_argument("--bfloat16", action="store_true", help="for a CPU that has it")
    given = arguments.parse_args()
    torch.set_num_threads(CORES)
    print(f"{CORES} cores with {', '.join(cpu_instructions())}")
    print(f"PyTorch {torch.__version__}, ONNX Runtime {onnxruntime.__version__}")
    precisions = ["float32", "bfloat16"] if given.bfloat16 else ["float32"]
    with models_and_images(given.images) as (specs, paths):
        print_rates(speeds(specs, paths, given.repeats, precisions))


if __name__ == "__main__":
    main()

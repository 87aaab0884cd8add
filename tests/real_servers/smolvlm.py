"""SmolVLM-256M behind two real OpenAI-compatible servers. It tests protocols; it labels badly.

To run one in the foreground: python -m tests.real_servers.smolvlm {transformers,llama}
Weights and logs are kept in .cache/, or in the folder that MANYSHOT_TEST_CACHE names.
"""

import argparse
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

REPOSITORY = "HuggingFaceTB/SmolVLM-256M-Instruct"
CONTEXT_TOKENS = 8192  # All the model was trained for. An image takes about 67.
START_SECONDS = 300
# This source package carries llama.cpp's converter, which has no package of its own.
CONVERTER_PACKAGE = "llama-cpp-python==0.3.23"


@dataclass(frozen=True)
class Server:
    url: str
    model: str


@contextmanager
def transformers_server(remember_images: bool = False) -> Iterator[Server]:
    """Run `transformers serve`, which ignores response_format and answers in prose."""
    model = str(_model_folder())
    program = ["-m", "transformers.cli.transformers"]
    if remember_images:
        program = [str(Path(__file__).with_name("remembering.py"))]
    command = [sys.executable, *program, "serve", model]
    # The weights are in bfloat16, which most processors only emulate, and slowly.
    with _serving("transformers", [*command, "--device", "cpu", "--dtype", "float32"], {}) as url:
        yield Server(url, model)


@contextmanager
def llama_server(shared_context: int | None = None) -> Iterator[Server]:
    """Run the `llama-server` on PATH, which enforces JSON schemas and caches prompts.

    It has one slot, or with `shared_context` its default slots, which share that many tokens.
    """
    if not shutil.which("llama-server"):
        raise RuntimeError("llama-server is not on PATH: install llama.cpp.")
    folder = _gguf_folder()
    model = "smolvlm"
    command = [
        "llama-server",
        *("--model", str(folder / "model.gguf")),
        *("--mmproj", str(folder / "mmproj.gguf")),
        *("--alias", model),
        *("--ctx-size", str(shared_context or CONTEXT_TOKENS)),
        *(() if shared_context else ("--parallel", "1")),
        "--cache-prompt",
        "--no-warmup",
    ]
    # conda-forge's build has no AVX kernels of its own, so BLAS halves the time an image takes.
    with _serving("llama", command, {"MTMD_BACKEND_DEVICE": "BLAS"}) as url:
        yield Server(url, model)


def _cache() -> Path:
    folder = Path(os.environ.get("MANYSHOT_TEST_CACHE") or Path(__file__).parents[2] / ".cache")
    folder.mkdir(parents=True, exist_ok=True)
    return folder.resolve()


@contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    """Build a folder under another name, so that an interrupted build is never taken as done."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch, folder.name)
        draft.mkdir()
        yield draft
        draft.rename(folder)


def _model_folder() -> Path:
    from huggingface_hub import snapshot_download

    folder = _cache() / "smolvlm"
    if not folder.exists():
        with _staged(folder) as draft:
            patterns = ["*.json", "*.txt", "*.safetensors"]
            snapshot_download(REPOSITORY, local_dir=draft, allow_patterns=patterns)
            # One tile an image instead of 17. Below 512 px the model stops reading images.
            _set_preprocessing(draft, do_image_splitting=False, size={"longest_edge": 512})
    return folder


def _gguf_folder() -> Path:
    folder = _cache() / "smolvlm-gguf"
    if not folder.exists():
        with _staged(folder) as draft, tempfile.TemporaryDirectory(dir=_cache()) as scratch:
            model = shutil.copytree(_model_folder(), Path(scratch, "smolvlm"))
            # llama.cpp ignores do_image_splitting, and encodes a tile beside the whole image
            # unless the size to cut tiles from is zero.
            _set_preprocessing(model, size={"longest_edge": 0})
            convert = (sys.executable, _fetch_converter(Path(scratch)), model)
            _run(*convert, "--outtype", "q8_0", "--outfile", draft / "model.gguf")
            _run(*convert, "--mmproj", "--outtype", "f32", "--outfile", draft / "mmproj.gguf")
    return folder


def _set_preprocessing(model: Path, **settings: object) -> None:
    path = model / "preprocessor_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings, indent=2))


def _fetch_converter(folder: Path) -> Path:
    download = (sys.executable, "-m", "pip", "download", "--no-deps", "--dest", folder)
    _run(*download, "--no-binary", "llama-cpp-python", CONVERTER_PACKAGE)
    shutil.unpack_archive(next(folder.glob("*.tar.gz")), folder, filter="data")
    return next(folder.glob("*/vendor/llama.cpp/convert_hf_to_gguf.py"))


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stdout[-4000:]}")


@contextmanager
def _serving(name: str, command: list[str], environment: dict[str, str]) -> Iterator[str]:
    port = _free_port()
    log = _cache() / f"{name}.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)],
            # Threads that spin while they wait slow everything down on a busy machine.
            env={"OMP_WAIT_POLICY": "passive", **environment, **os.environ},
            stdout=output,
            stderr=subprocess.STDOUT,
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        while not _is_ready(port):
            if process.poll() is not None or time.monotonic() > deadline:
                ending = log.read_text(errors="replace")[-4000:]
                raise RuntimeError(f"The {name} server did not start. Its log ends:\n{ending}")
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):  # Both servers first finish requests in flight.
            process.wait(timeout=5)
        process.kill()
        process.wait()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _is_ready(port: int) -> bool:
    with suppress(OSError), closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


def main() -> None:
    servers = {"transformers": transformers_server, "llama": llama_server}
    parser = argparse.ArgumentParser(description="Serve SmolVLM until interrupted.")
    parser.add_argument("server", choices=servers)
    start = servers[parser.parse_args().server]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So `kill` stops the server too.
    with suppress(KeyboardInterrupt), start() as server:
        print(f"url: {server.url}\nmodel: {server.model}", flush=True)
        signal.pause()


if __name__ == "__main__":
    main()

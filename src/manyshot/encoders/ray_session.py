"""Starting or joining a Ray cluster, quietly, and leaving the program as it was."""

import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from manyshot.core.errors import ModelError, first_sentence, needs_extra
from manyshot.core.options import OWN_CLUSTER

"""As an address, a cluster that manyshot starts on this machine."""
TESTED_VERSION = "2.61"
"""Starting a cluster patches a private method, which another version may not use alike."""

_ALWAYS = {
    "RAY_BACKEND_LOG_LEVEL": "fatal",
    "RAY_ENABLE_AUTO_CONNECT": "0",  # Else a late clean-up starts a new cluster, open to all.
}
_OWN = {
    "RAY_USAGE_STATS_ENABLED": "0",  # Even if the program has changed it since our import.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Keeps Ray on loopback, on any system.
    "RAY_worker_niceness": "0",  # Else any other busy program starves the workers.
}


@contextmanager
def connected(address: str) -> Iterator[None]:
    """To the cluster that this program has already, the one at an address, or a new one."""
    from unittest.mock import patch

    is_own = address == OWN_CLUSTER
    with patch.dict(os.environ, _ALWAYS | (_OWN if is_own else {})):
        with needs_extra("ray", "--ray"):
            import ray.data
        if ray.is_initialized():
            yield
            return
        if is_own and not ray.__version__.startswith(f"{TESTED_VERSION}."):
            raise ModelError(
                f"manyshot starts a cluster only with Ray {TESTED_VERSION}, and this is "
                f"{ray.__version__}; install that, or start one yourself and pass --ray auto."
            )
        settings: dict[str, Any] = {"_node_ip_address": "127.0.0.1"} if is_own else {}
        try:
            # Even with statistics off, the dashboard's process asks cloud metadata servers,
            # and Ray has no setting that leaves that process out.
            with patch("ray._private.node.Node.start_api_server"), _keeping_sigterm():
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **settings)
        except (OSError, RuntimeError, ValueError) as error:
            cause = first_sentence(error)
            raise ModelError(f"Ray at {address} cannot be used: {cause}.") from error
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        try:
            yield
        finally:
            ray.shutdown()


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Ray's handler exits at once, and no output would be written."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)

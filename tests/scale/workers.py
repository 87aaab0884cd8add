"""Ray nodes that keep to this machine, and stand-ins for a cluster and for its workers' tasks."""

import ipaddress
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import psutil

from manyshot.core.cluster import confined
from manyshot.labelers.local import driver, worker

# `ray start --address` refuses to join from loopback, so Ray's helper starts the same processes.
TWO_NODES = """
import sys
from ray.cluster_utils import Cluster
head = dict(num_cpus=2, include_dashboard=False)
cluster = Cluster(initialize_head=True, head_node_args=head)
second = cluster.add_node(num_cpus=1, env_vars={!r})
print(cluster.address, flush=True)
sys.stdin.readline()
cluster.remove_node(second, allow_graceful=False)
sys.stdin.read()
"""
real_label = worker.label


@contextmanager
def recording_proxy():
    """A listening socket that forwards nothing, and the first line of each request that it got."""
    asked = []

    def record():
        with suppress(OSError):
            while True:
                with proxy.accept()[0] as link:
                    asked.append(link.recv(4096).decode().partition("\r")[0])

    with socket.create_server(("127.0.0.1", 0)) as proxy:
        threading.Thread(target=record, daemon=True).start()
        yield proxy, asked


@contextmanager
def two_nodes(proxy, **of_the_second):
    """The head's address, and a process that kills the second node when it is sent a line."""
    command = [sys.executable, "-c", TWO_NODES.format(of_the_second)]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        environment = os.environ | confined(proxy) | {"RAY_TMPDIR": folder}
        environment["RAY_health_check_period_ms"] = "500"
        with subprocess.Popen(command, env=environment, stdin=-1, stdout=-1, text=True) as nodes:
            try:
                yield nodes.stdout.readline().strip(), nodes
            finally:
                kill(nodes)


def family_of(process):
    if process.poll() is not None:
        return []
    return [own := psutil.Process(process.pid), *own.children(recursive=True)]


def kill(process):
    for one in family_of(process):
        with suppress(psutil.Error):
            one.kill()


def hosts_of(process):
    """Every address that it or its children have bound or are connected to."""
    hosts = set()
    for one in family_of(process):
        with suppress(psutil.Error):
            hosts |= {e.ip for link in one.net_connections() for e in (link.laddr, link.raddr) if e}
    return hosts


def is_loopback(host):
    address = ipaddress.ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def wait_until(is_so, running):
    while not is_so():
        assert running.poll() is None, running.communicate()
        time.sleep(0.05)


def watched_label(fits, sampled, labeler, share, saved):
    """Notes each share that is labelled, and waits while a file names it or this node."""
    predict, start, host = labeler.predict, share.positions[0], socket.gethostname()

    def watched(*arguments):
        with Path("labelled.txt").open("a") as log:
            print(start, host, os.environ.get("http_proxy"), file=log)
        while Path(f"hold-{start}").exists() or Path(f"hold-{host}").exists():
            time.sleep(0.05)
        return predict(*arguments)

    labeler.predict = watched
    return real_label(fits, sampled, labeler, share, saved)


def without_a_cluster(monkeypatch, is_fatal=lambda _: False):
    """This process does each task, on copies, as a worker would. Returns the tasks' names."""
    tasks = []

    def results(work, beside, shares):
        for share in shares:
            if not any(map(is_fatal, share.items)):
                copy, *given = pickle.loads(pickle.dumps((work, share, beside(share.positions))))
                tasks.append(copy.task.func.__name__)
                yield share.positions, pickle.loads(pickle.dumps(copy(*given)))
            elif len(share.items) == 1:
                yield share.positions, None
            else:
                rows = zip(share.positions, share.items, strict=True)
                alone = (share._replace(positions=[n], items=[item]) for n, item in rows)
                yield from results(work, beside, alone)

    monkeypatch.setattr(driver, "connected", nullcontext)
    monkeypatch.setattr(driver, "gpus_for_a_worker", lambda _: 0)
    monkeypatch.setattr(
        driver,
        "Tasks",
        lambda work, beside, *_: SimpleNamespace(results=partial(results, work, beside)),
    )
    return tasks

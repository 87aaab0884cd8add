"""Running the command on a Ray cluster of its own, and killing one of its workers."""

import ipaddress
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from typing import NamedTuple

import psutil


class Survived(NamedTuple):
    code: int
    vectors_at_the_kill: int | None
    hosts: set
    """Every address that the run's processes had bound or connected to, at the kill."""
    commands: list


def vectors_in(store):
    if not (store / "store.sqlite").exists():
        return 0
    with closing(sqlite3.connect(store / "store.sqlite")) as database, suppress(sqlite3.Error):
        return database.execute("SELECT count(*) FROM features").fetchone()[0]
    return 0


def is_loopback(host):
    address = ipaddress.ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def label_and_kill_a_worker(arguments, store, after_vectors, program=("-m", "manyshot")):
    command = [sys.executable, *program, "label", *arguments, "--store", store, "--ray"]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as run:
        while (stored := vectors_in(store)) < after_vectors:
            if run.poll() is not None:
                return Survived(run.returncode, None, set(), [])
            time.sleep(0.02)
        hosts, commands, killed = set(), [], False
        for process in psutil.Process(run.pid).children(recursive=True):
            with suppress(psutil.Error):
                commands.append(" ".join(process.cmdline()))
                ends = (
                    end for link in process.net_connections() for end in (link.laddr, link.raddr)
                )
                hosts |= {end.ip for end in ends if end}
                if not killed and commands[-1].startswith("ray::MapWorker"):
                    process.kill()
                    killed = True
    return Survived(run.returncode, stored if killed else None, hosts, commands)

"""The headline task from and to an S3 server on loopback, beside a local run: `python -m bench.object_store DATA`."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import s3fs

from argda_scale.execution.machine import format_size, parse_size
from argda_scale.io import urls
from bench import tasks
from bench.process import argda, benchmark_environment, command, labels_in

BUDGET = "600MB"
_SERVER = """
import sys
from moto.server import ThreadedMotoServer
server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
sys.stdin.read()
"""


@contextmanager
def loopback_s3() -> Iterator[str]:
    """Give the URL of an empty bucket on moto's server. Meanwhile the environment leads to that server alone."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "FSSPEC_"))} | {
        "AWS_ACCESS_KEY_ID": "dummy-key-id",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", _SERVER], env=environment, **pipes) as server:
        try:
            environment["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{int(server.stdout.readline())}"
            with mock.patch.dict(os.environ, environment, clear=True):
                s3fs.S3FileSystem.clear_instance_cache()
                s3fs.S3FileSystem().mkdir("bucket")
                yield "s3://bucket"
        finally:
            s3fs.S3FileSystem.clear_instance_cache()
            server.kill()


def kill_in_the_first_round(*arguments: object) -> None:
    shown = [word for word in command(*arguments) if word not in ("--quiet", "--json")]
    with subprocess.Popen(shown, stderr=subprocess.PIPE, text=True, env=benchmark_environment()) as process:
        next(line for line in process.stderr if "round 1 of" in line)
        process.kill()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real benchmarks")
    data, passed = parser.parse_args().data, True
    with tempfile.TemporaryDirectory() as name, loopback_s3() as bucket:
        files = tasks.real_as_zarr(folder := Path(name), data, "headline")
        local = argda("adapt", *files, "-o", folder / "local", "--memory", BUDGET)
        print(f"local: peak {format_size(local.peak)}, {local.seconds:.1f} s, accuracy {local.record['accuracy']:.1%}")
        for file in files:
            urls.copy(file, f"{bucket}/{file.name}")
        for out in ("unbroken", "killed"):
            arguments = (
                "adapt",
                *(f"{bucket}/{file.name}" for file in files),
                "--memory",
                BUDGET,
                "-o",
                f"{bucket}/{out}",
            )
            if out == "killed":
                kill_in_the_first_round(*arguments)
            run = argda(*arguments)
            urls.copy(f"{bucket}/{out}", folder / out)
            same, resumed = (
                np.array_equal(labels_in(folder / out), labels_in(folder / "local")),
                run.record["resumed_from"],
            )
            cost = f"peak {format_size(run.peak)}, {run.seconds:.1f} s"
            print(f"S3, {out}: {cost}, same labels {same}, resumed from {resumed}")
            passed &= same and run.kept_its_promise(parse_size(BUDGET)) and bool(resumed) == (out == "killed")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())

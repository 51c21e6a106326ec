"""Worker processes against threads, and the share of a run that the parent process performs alone."""

import json
import math
from tempfile import mkdtemp

from benchmarks.images import list_available_datasets
from benchmarks.measurement import run_command, run_python

RUN_COUNT = 2
TARGET_EFFICIENCY = 0.8
NOISE_OPTIONS = ["--snr", 30, "--snr", 10, "--snr", 5, "--repeats", 1]

# Reports the CPU time of the parent and of its workers for the extraction of one dataset.
_CPU_TIME_SCRIPT = """
import json, os, sys
import retinatex.cli

try:
    retinatex.cli.main()
except SystemExit as error:
    assert not error.code
times = os.times()
print(json.dumps([times.user + times.system, times.children_user + times.children_system]))
"""


def benchmark_executors(data_root, work_directory):
    """Time a noise sweep with an empty store, on all cores. The first round also compiles the kernels."""
    for dataset in list_available_datasets(data_root, "Outex_TC_00012"):
        arguments = ["evaluate", dataset, *NOISE_OPTIONS, "--json"]
        runs = {"threads": [], "processes": []}
        for _ in range(RUN_COUNT):
            for kind, kind_runs in runs.items():
                store = mkdtemp(dir=work_directory)
                kind_runs.append(run_command(*arguments, "--executor", kind, "--store", store))
        threads, processes = min(runs["threads"]), min(runs["processes"])
        results = [json.loads(run.stdout)["results"] for run in (threads, processes)]
        yield {
            "noise sweep": dataset.name,
            "threads, s": threads.wall_seconds,
            "processes, s": processes.wall_seconds,
            "ratio": processes.wall_seconds / threads.wall_seconds,
            "ratio of CPU time": processes.cpu_seconds / threads.cpu_seconds,
            "equal results": results[0] == results[1],
        }


def benchmark_serial_share(data_root, work_directory):
    """Measure the parent's share of the CPU time of `extract`, and apply Amdahl's law to it."""
    for dataset in list_available_datasets(data_root, "Outex_TC_00010"):
        short_run = measure_cpu_times(dataset, [], work_directory)
        long_run = measure_cpu_times(dataset, NOISE_OPTIONS, work_directory)
        added_work = [long - short for long, short in zip(long_run, short_run, strict=True)]
        rows = {"no noise": short_run, "3 noise levels": long_run, "the difference": added_work}
        for description, (parent_seconds, worker_seconds) in rows.items():
            serial_share = parent_seconds / (parent_seconds + worker_seconds)
            core_count = (
                math.floor(1 + (1 / TARGET_EFFICIENCY - 1) / serial_share) if serial_share > 0 else ""
            )
            yield {
                f"extract {dataset.name}": description,
                "parent, CPU s": parent_seconds,
                "workers, CPU s": worker_seconds,
                "serial share, %": 100 * serial_share,
                "cores at 80% efficiency": core_count,
            }


def measure_cpu_times(dataset, options, work_directory):
    """Return the CPU seconds of the parent and of its workers, for `extract` with an empty store."""
    store = mkdtemp(dir=work_directory)
    arguments = ["extract", dataset, *options, "--executor", "processes", "--store", store]
    return json.loads(run_python("-c", _CPU_TIME_SCRIPT, *arguments).stdout.splitlines()[-1])

"""The JSON file of benchmark results: one record for each row, and the machines that ran them."""

import json
import platform
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

PACKAGES = [
    "numpy", "scipy", "numba", "torch", "scikit-learn", "torchmetrics", "genieclust", "permetrics",
    "faiss-cpu", "igraph", "pytorch-metric-learning", "scib-metrics", "stardist",
]  # fmt: skip


def describe_environment(device):
    """Return the processor, and the versions of Python and of the installed `PACKAGES`."""
    import torch

    from xmetrics._runtime.thread_pool import get_thread_count

    processor = platform.processor()
    with suppress(OSError, TypeError):
        processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    environment = {"processor": processor, "cores": get_thread_count(), "versions": {}}
    if device == "cuda":
        environment["gpu"] = torch.cuda.get_device_name()
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            environment["versions"][package] = version(package)
    return environment


def get_key(record):
    return record["group"], record["variant"], record["name"]


class Results:
    """The records in the file `path`, by `get_key`. With None, nothing is read or written."""

    def __init__(self, path):
        saved = json.loads(path.read_text("utf-8")) if path and path.exists() else {}
        self.path, self.environments = path, saved.get("environments", {})
        self.records = {get_key(record): record for record in saved.get("records", [])}

    def add(self, record, environment):
        """Save `record` at once, in place of any with the same key."""
        python = platform.python_version()
        rounded = {k: float(f"{x:.4g}") if isinstance(x, float) else x for k, x in record.items()}
        self.environments[python] = environment
        self.records[get_key(record)] = rounded | {"python": python}
        if self.path:
            ordered = sorted(self.records.values(), key=lambda x: (*get_key(x)[:2], x["index"]))
            lines = ",\n".join(map(json.dumps, ordered))  # one line each, for readable diffs
            environments = json.dumps(self.environments, indent=1)
            text = f'{{"environments": {environments},\n"records": [\n{lines}\n]}}\n'
            self.path.write_text(text, "utf-8")

    def select(self, groups, variant="numpy"):
        """Return the records of `groups` for one `variant`, in the order of the benchmark."""
        records = [
            x for x in self.records.values() if x["group"] in groups and x["variant"] == variant
        ]
        return sorted(records, key=lambda x: (groups.index(x["group"]), x["index"]))

    def find_variant(self, record, variant):
        """Return the same row as `record` in another `variant`; an empty dict if there is none."""
        return self.records.get(get_key(record | {"variant": variant}), {})

"""Time xmetrics beside the fastest library that has each score, and beside hand-written code."""

import argparse
import contextlib
import sys
import warnings
from functools import partial
from pathlib import Path

import comparing
import corners
import cpu_targets
import data
import distance_ranks
import gpu
import graphs
import growth
import host_time
import instances
import interfaces
import neighbor_scores
import neighbor_search
import numpy as np
import options as feature_options
import pruning
import targets
import workflows
from measure import Case, measure_case
from results import Results, describe_environment, get_key
from tables import COLUMNS, format_header, format_row, format_target

from xmetrics._runtime import dispatch

# Each group is a function of the library and the device. It yields a `Case` to measure, or a
# record if it measures by itself.
SUITES = {
    "targets": {
        "label_scores": targets.generate_label_score_cases,
        "many_clusters": targets.generate_many_cluster_cases,
        "mid_sized": cpu_targets.generate_mid_sized_cases,
        "before_numba": cpu_targets.generate_portable_cases,
        "training_loops": targets.generate_training_loop_cases,
        "soft_scores": cpu_targets.generate_soft_cases,
        "instances": instances.generate_instance_cases,
        "internal_indices": targets.generate_internal_index_cases,
        "pruning": pruning.generate_pruning_cases,
        "distance_ranks": distance_ranks.generate_distance_rank_cases,
        "comparing": comparing.generate_comparison_cases,
        "neighbor_search": neighbor_search.generate_search_cases,
        "neighbor_scores": neighbor_scores.generate_neighbor_score_cases,
        "graph_scores": graphs.generate_graph_score_cases,
        "first_calls": targets.measure_first_calls,
        "host_time": host_time.measure_host_times,
    },
    "scale": {"large": targets.generate_large_cases, "growth": growth.generate_growth_cases},
    "corners": {
        "every_score": corners.generate_score_cases,
        "every_interface": corners.generate_interface_cases,
        "label_inputs": corners.generate_label_input_cases,
        "feature_inputs": corners.generate_feature_input_cases,
        "feature_options": feature_options.generate_option_cases,
        "model_outputs": workflows.generate_model_output_cases,
        "segmentations": workflows.generate_segmentation_cases,
        "adapters": workflows.generate_adapter_cases,
        "reports": workflows.generate_report_cases,
        "interfaces": interfaces.generate_interface_cases,
    },
    "gpu": {
        "gpu_label_scores": gpu.generate_label_score_cases,
        "gpu_internal_indices": gpu.generate_internal_index_cases,
    },
}
SUITES |= {name: {name: suite[name]} for suite in SUITES.values() for name in suite}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("groups", nargs="*", default=["targets"], help="targets, scale, corners, gpu, or a group")
    add("--library", choices=["numpy", "torch", "cupy"], default="numpy")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--without-numba", action="store_true", help="as without the extra 'fast', and no peers")
    add("--only", default="", help="just the rows whose name contains this")
    add("--peer", help="just the rows that have this peer")
    add("--json", type=Path, help="add the results to this file")
    add("--missing", action="store_true", help="just the rows that the JSON file lacks")
    arguments = parser.parse_args()
    library, device = arguments.library, arguments.device
    if library != "torch" and (library == "cupy") != (device == "cuda"):
        parser.error(f"{library} arrays are not supported on {device}")
    if unknown := set(arguments.groups) - set(SUITES):
        parser.error(f"no group {unknown.pop()}; choose from {', '.join(SUITES)}")
    return arguments


def run_group(group, cases, arguments, results, save_record):
    """Measure the selected `cases`, print them as a Markdown table, and save their records."""
    variant = arguments.library + " on cuda" * (arguments.device == "cuda")
    variant += " without numba" * arguments.without_numba
    columns = COLUMNS | {"Target": format_target}
    print(f"\n### {group.replace('_', ' ').capitalize()}, {variant}\n\n{format_header(columns)}")
    for index, case in enumerate(cases):
        is_case = isinstance(case, Case)
        name, peers = (case.name, case.peers) if is_case else (case["name"], {})
        record = {"group": group, "variant": variant, "index": index, "name": name}
        if (
            arguments.only not in name
            or (arguments.peer and arguments.peer not in peers)
            or (arguments.missing and get_key(record) in results.records)
        ):
            continue
        if arguments.without_numba and is_case:
            case = Case(name, case.xmetrics_call, {})
        record |= measure_case(case, arguments.device) if is_case else case
        print(format_row(cell(record) for cell in columns.values()), flush=True)
        save_record(record)


def main():
    arguments = parse_arguments()
    if not data.GENIECLUST:
        print("genieclust is not installed. Where it is the fastest peer, ratios are too high.")
    with contextlib.suppress(ImportError):
        from stardist.matching import matching  # a peer, where it is installed

        matching(*np.ones((2, 2, 2), np.int32))  # compiles it, before numba may be hidden
    dispatch.load_numba()  # as a process has, once it has scored for half a second
    if arguments.without_numba:
        sys.modules["numba"] = None
    warnings.filterwarnings("ignore", module="sklearn|permetrics|torchmetrics")
    results = Results(arguments.json)
    save_record = partial(results.add, environment=describe_environment(arguments.device))
    for suite in arguments.groups:
        for group, generate_cases in SUITES[suite].items():
            cases = generate_cases(arguments.library, arguments.device)
            run_group(group, cases, arguments, results, save_record)


if __name__ == "__main__":
    main()

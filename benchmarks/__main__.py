"""python -m benchmarks [--data DIRECTORY] [NAME ...]"""

import argparse
from functools import cache
from pathlib import Path

import kgenb
from benchmarks import (
    experiments,
    gpu,
    hynt,
    interfaces,
    kdgene,
    large_graph,
    measures,
    memory,
    overheads,
    products,
    recipe,
    steps,
)
from kgenb.runs.environment import describe_machine

BENCHMARKS = {
    f.__name__.removeprefix("benchmark_"): f
    for f in (
        steps.benchmark_main_cases,
        steps.benchmark_relation_models,
        steps.benchmark_neural,
        steps.benchmark_other_sizes,
        steps.benchmark_models,
        recipe.benchmark_time_to_accuracy,
        recipe.benchmark_member_workers,
        recipe.benchmark_million_entities,
        gpu.benchmark_gpu_steps,
        gpu.benchmark_gpu_other_sizes,
        gpu.benchmark_gpu_study,
        gpu.benchmark_gpu_recipe,
        hynt.benchmark_hynt,
        kdgene.benchmark_kdgene,
        products.benchmark_products,
        overheads.benchmark_start_up,
        overheads.benchmark_outside_steps,
        overheads.benchmark_threads,
        interfaces.benchmark_interfaces,
        memory.benchmark_memory,
        measures.benchmark_prediction_measures,
        measures.benchmark_space_measures,
        experiments.benchmark_workers,
        experiments.benchmark_overhead,
        experiments.benchmark_planning,
        large_graph.benchmark_large_graph,
        large_graph.benchmark_loading,
    )
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}")
    parser.add_argument(
        "--data", type=Path, help="a directory of data sets, to use in place of downloads"
    )
    arguments = parser.parse_args()

    @cache
    def load(name):
        if arguments.data and (edges := arguments.data / name / "edges.sif").exists():
            return kgenb.load(edges, nodes=edges.with_name("nodes.tsv"))
        local = arguments.data and (arguments.data / name / "train.txt").exists()
        return kgenb.load(arguments.data / name if local else name)

    print(describe_machine(kgenb.Settings()))
    for name in arguments.names or BENCHMARKS:
        table = BENCHMARKS[name](load)
        print(f"\n{BENCHMARKS[name].__doc__}\n{table.round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()

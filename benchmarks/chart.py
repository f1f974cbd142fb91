"""Draw docs/benchmarks.svg from the first table of docs/benchmarks.md."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import TwoSlopeNorm

DOCS = Path(__file__).parent.parent / "docs"


def main():
    table = next(block for block in (DOCS / "benchmarks.md").read_text().split("\n\n") if "| Ratio |" in block)
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines()[2:]]
    found = {(row[0], row[1]): (float(row[-2].rstrip("x")), "missed" in row[-1]) for row in rows}
    workloads, tasks = (list(dict.fromkeys(names)) for names in zip(*found))
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "mdsformat"})
    figure, axes = plt.subplots(figsize=(9, 6.5), layout="constrained")
    ratios = [[found[workload, task][0] for task in tasks] for workload in workloads]
    axes.imshow(np.log2(ratios), cmap="RdBu", norm=TwoSlopeNorm(0, -2, 6), aspect="auto", interpolation="none")
    for (workload, task), (ratio, missed) in found.items():
        axes.text(tasks.index(task), workloads.index(workload), f"{ratio}x{'*' * missed}", ha="center", va="center")
    axes.set_xticks(range(len(tasks)), [task.replace(", ", ",\n").replace(" access", "\naccess") for task in tasks])
    axes.set_yticks(range(len(workloads)), workloads)
    axes.set_title("Our speed over the fastest peer's. A star marks a missed goal.")
    figure.savefig(DOCS / "benchmarks.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()

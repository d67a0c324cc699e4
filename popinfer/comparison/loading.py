"""Loading and labelling the results that a user gives as files, directories or trees."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

import xarray as xr

from popinfer.results.accessors import select_final_results
from popinfer.results.storage import get_attribute, read_result
from popinfer.utils.errors import UserError

type Source = xr.DataTree | str | Path
"""A result, its file, or the output directory that `run` or `compare` wrote."""
type Results = Source | Iterable[Source] | Mapping[str, Source]


def index_by_label(results: Results) -> dict[str, xr.DataTree]:
    if isinstance(results, xr.DataTree | str | Path) or not isinstance(results, Iterable):
        results = [results]
    if not isinstance(results, Mapping):
        by_path = {
            path: tree
            for index, source in enumerate(results)
            for path, tree in _read_source(source, index).items()
        }
        return {label: by_path[path] for path, label in make_distinct_labels(by_path).items()}
    labelled: dict[str, xr.DataTree] = {}
    for name, source in results.items():
        trees = index_by_label(source)
        labelled |= {
            f"{name}/{label}" if len(trees) > 1 else str(name): tree for label, tree in trees.items()
        }
    return select_final_results(labelled)


def list_result_files(path: Path) -> list[Path]:
    """The file `path`; or for an output directory its methods' files, or else its events' files."""
    return (sorted(path.glob("*.nc")) or sorted(path.glob("events/*.nc"))) if path.is_dir() else [path]


def make_distinct_labels(results: Mapping[Path, xr.DataTree]) -> dict[Path, str]:
    """The stored labels, or the shortest suffix of each path that makes them unique."""
    labels = {path: str(tree.attrs.get("label", path.stem)) for path, tree in results.items()}
    for depth in range(1, max((len(path.parts) for path in results), default=0) + 1):
        count = Counter(labels.values())
        for path in [path for path, label in labels.items() if count[label] > 1]:
            labels[path] = "/".join(path.with_suffix("").parts[-depth:])
    return labels


def _read_source(source: Source, index: int) -> dict[Path, xr.DataTree]:
    if isinstance(source, xr.DataTree):
        # It has no path, so its index distinguishes it from another result with the same label.
        return {Path(str(index + 1), "result"): source}
    if not isinstance(source, str | Path):
        raise UserError(f"give a result, its file or its directory, not {type(source).__name__}.")
    trees = {path: read_result(path) for path in list_result_files(Path(source).expanduser().absolute())}
    comparison = next((tree for tree in trees.values() if "verdict" in tree.attrs), None)
    if comparison is not None and "task" not in comparison.attrs:
        # `compare` wrote it, and its inputs are the results.
        trees = {Path(path): read_result(path) for path in get_attribute(comparison, "inputs")}
    trees = {path: tree for path, tree in trees.items() if "label" in tree.attrs or tree.children}
    # In the comparison's order, so that each result keeps the colour that it has in the report.
    order = [] if comparison is None else list(comparison.indexes["method"])
    labels = make_distinct_labels(trees)
    positions = {path: order.index(label) if label in order else len(order) for path, label in labels.items()}
    return {path: trees[path] for path in sorted(trees, key=positions.__getitem__)}

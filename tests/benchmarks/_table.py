"""The benchmarks' results: one record a row, kept as JSON lines, and the Markdown tables made from them."""

import json
import re
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path

MIN_SPEEDUP = 2.0  # over any peer, where a row's target names no other ratio
GROWTH_TOLERANCE = 1.2  # cost may grow faster than the size by this factor, since repeats differ by about 15%
TIME_UNITS = {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
FINAL_JOB = "the whole module, wall time"  # the job of each module's last row
COLUMNS = ("job", "popinfer", "peer", "ratio", "target")


@dataclass
class Cost:
    seconds: float
    gigabytes: float | None = None
    stopped: bool = False
    """Whether it was stopped at a limit, so that `seconds` is a lower bound."""

    def __str__(self):
        unit = next((unit for unit, scale in TIME_UNITS.items() if self.seconds >= scale), "ns")
        number = self.seconds / TIME_UNITS[unit]
        time = f"{number:,.0f} {unit}" if number >= 100 else f"{number:.3g} {unit}"
        if self.stopped:
            time = f"> {time}"
        return f"{time}, {self.gigabytes:.2f} GB" if self.gigabytes else time


@dataclass
class Row:
    module: str
    seed: int
    job: str
    ours: Cost | None = None
    """None if the job was skipped or failed; `note` says why."""
    peer: Cost | None = None
    peer_name: str = ""
    target: str = ""
    note: str = ""
    factor: float | None = None
    """In a row of growth, the job is this many times the size of the one that cost `smaller`."""
    smaller: Cost | None = None
    failed: bool = False
    column: str = ""
    """Rows of one job that name a column share one line of their module's table."""

    def compute_growth(self):
        """The ratios of this job's time, and memory if known, to those of the smaller job."""
        ratios = {"time": self.ours.seconds / self.smaller.seconds}
        if self.ours.gigabytes and self.smaller.gigabytes:
            ratios["memory"] = self.ours.gigabytes / self.smaller.gigabytes
        return ratios

    def compute_target_ratio(self):
        """Cost over target, by the worst of time, memory, ratio and growth. Above 1 is a miss."""
        if self.ours is None:
            return float("inf") if self.failed else 0.0
        ratios = []
        if seconds := parse_limit(self.target, TIME_UNITS | {"min": 60, "minutes": 60}):
            ratios.append(self.ours.seconds / seconds)
        if self.ours.gigabytes and (gigabytes := parse_limit(self.target, {"GB": 1})):
            ratios.append(self.ours.gigabytes / gigabytes)
        if self.peer and self.target != "none":
            ratio = parse_limit(self.target, {"×": 1}) or MIN_SPEEDUP
            ratios.append(ratio * self.ours.seconds / self.peer.seconds)
        if self.smaller:
            ratios.append(max(self.compute_growth().values()) / (GROWTH_TOLERANCE * self.factor))
        return max(ratios, default=0.0)

    def format_cells(self):
        job = f"{self.job}; {self.column}" if self.column else self.job
        job += f" ({self.note})" if self.note else ""
        cost = str(self.ours or ("failed" if self.failed else "skipped"))
        peer = ratio = ""
        if self.peer:
            peer = f"{self.peer_name} {self.peer}"
            ratio = f"{'> ' if self.peer.stopped else ''}{self.peer.seconds / self.ours.seconds:,.1f}×"
        if self.smaller:
            cost = f"{self.smaller} → {cost}"
            ratio = ", ".join(f"{name} {times:.1f}×" for name, times in self.compute_growth().items())
        return [job, f"**{cost}**" if self.compute_target_ratio() > 1 else cost, peer, ratio, self.target]

    def save(self, path):
        with Path(path).open("a") as file:
            file.write(json.dumps(asdict(self)) + "\n")


def parse_limit(target, units):
    """The first number in a target that has one of the units, on their common scale."""
    match = re.search(rf"(\d[\d,]*\.?\d*) ?({'|'.join(units)})(?!\w)", target)
    return match and float(match[1].replace(",", "")) * units[match[2]]


def load_rows(path):
    """The rows of a file. A rerun replaces rows of the same job and peer, and once it ends, all the rest."""
    latest, this_run = defaultdict(dict), defaultdict(dict)
    for text in Path(path).read_text().splitlines():
        record = json.loads(text)
        costs = {name: Cost(**record[name]) for name in ("ours", "peer", "smaller") if record[name]}
        row = Row(**record | costs)
        key = row.job, row.peer_name, row.column
        latest[row.module][key] = this_run[row.module][key] = row
        if row.job == FINAL_JOB:
            ended = this_run.pop(row.module)
            if not row.failed:
                latest[row.module] = ended
    return [row for rows in latest.values() for row in rows.values()]


def format_line(cells):
    return "| " + " | ".join(" ".join(cell.replace("|", r"\|").split()) for cell in cells) + " |"


def format_table(columns, body):
    return "\n".join([format_line(columns), "|---" * len(columns) + "|", *map(format_line, body)])


def format_grid(rows):
    """One line for each job, with a cost in each column."""
    columns, jobs = list(dict.fromkeys(row.column for row in rows)), defaultdict(dict)
    for row in rows:
        cost = f"**{row.ours}**" if row.compute_target_ratio() > 1 else str(row.ours)
        jobs[row.job][row.column] = f"{cost} ({row.note})" if row.note else cost
    body = [[job, *(costs.get(column, "") for column in columns)] for job, costs in jobs.items()]
    return format_table(["job", *columns], body)


def format_markdown(rows, ranked_count):
    """A table for each module, then every miss and at least `ranked_count` rows by distance from target."""
    parts = []
    for module in sorted({row.module for row in rows}):
        module_rows = [row for row in rows if row.module == module]
        seeds = ", ".join(sorted({str(row.seed) for row in module_rows}))
        parts.append(f"## `{module}` (seed {seeds})")
        if in_columns := [row for row in module_rows if row.column]:
            parts.append(format_grid(in_columns))
        parts.append(format_table(COLUMNS, [row.format_cells() for row in module_rows if not row.column]))
    scored = sorted(filter(Row.compute_target_ratio, rows), key=Row.compute_target_ratio, reverse=True)
    miss_count = sum(row.compute_target_ratio() > 1 for row in scored)
    worst = [
        [f"{row.compute_target_ratio():.2f}", row.module, *row.format_cells()]
        for row in scored[: max(ranked_count, miss_count)]
    ]
    title = f"## Furthest from target: {miss_count} of {len(scored)} rows miss"
    return "\n\n".join([*parts, title, format_table(("cost / target", "module", *COLUMNS), worst)])

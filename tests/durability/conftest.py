from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import popinfer

CONFIG = """
task = "population"
plugins = ["instrumented.py"]

[catalog]
files = ["events/*.csv"]
prior = { a_1 = "Uniform(0, 1)" }

[[model]]
plugin = "beta-spin"
parameters = ["a_1"]

[priors]
alpha_chi = "Uniform(1, 3)"
beta_chi = "Uniform(4, 10)"

[[estimator]]
plugin = "instrumented"
label = "first"

[[estimator]]
plugin = "instrumented"
label = "second"
"""


class Project:
    """A config with two methods, its inputs, and its output directory."""

    def __init__(self, root):
        self.root, self.config, self.out = root, root / "config.toml", root / "out"
        self.config.write_text(CONFIG)
        (root / "instrumented.py").write_text(Path(__file__).with_name("instrumented.py").read_text())
        (root / "events").mkdir()
        for index, spins in enumerate(np.random.default_rng(0).beta(3, 7, (8, 100))):
            np.savetxt(root / "events" / f"{index}.csv", spins, header="a_1", comments="")

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new, 1))

    def run(self, out="out", **options):
        return popinfer.run(self.config, self.root / out, quiet=True, **options)

    def pop_call_counts(self):
        """Each method's likelihood calls since the previous call of this method."""
        log, counts = self.root / "calls", Counter()
        for line in log.read_text().splitlines() if log.exists() else []:
            counts[line.split()[0]] += int(line.split()[1])
        log.unlink(missing_ok=True)
        return counts


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("INSTRUMENTED_CALL_LOG", str(tmp_path / "calls"))
    return Project(tmp_path)

"""Runs on a real single-node SLURM: quoting, rejected submissions and time limits. Takes about 6 minutes.

    apt-get install slurm-wlm munge iproute2
    python -m tests.studies.slurm

As root. The study starts private daemons, on loopback and with a temporary config, and stops them.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import xarray as xr

from popinfer.results.storage import read_result

TIMEOUT = 900  # seconds
SLURM_CONFIG = """
ClusterName=study
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={root}/munge.socket
SlurmUser=root
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
JobCompType=jobcomp/filetxt
JobCompLoc={root}/jobs.log
NodeName={host} NodeAddr=127.0.0.1 CPUs=8 RealMemory=32000
PartitionName=normal Nodes={host} Default=YES MaxTime=60 State=UP
"""
PLUGIN = '''
import time

import popinfer
from popinfer.runtime.checkpoint import Checkpoint


@popinfer.register("slow")
class Slow(popinfer.PopulationEstimator):
    """Sleeps for `steps` steps of `pause` seconds, with a checkpoint after each."""

    steps: int = 1
    pause: float = 0.0

    def infer(self, problem, rng):
        checkpoint = Checkpoint("steps", rng)
        for step in range((checkpoint.load() or {"step": 0})["step"], self.steps):
            time.sleep(self.pause)
            rng.random()
            checkpoint.save({"step": step + 1})
        return popinfer.Posterior(problem.priors.sample(rng, 1000), 1000)
'''
CONFIG = """
task = "population"
plugins = ["slow.py"]
simulation = {{ events = 3, samples = 50 }}
model = [{{ plugin = "beta-spin" }}]
estimator = [{{ plugin = "slow", steps = {steps}, pause = {pause} }}]

[cluster]
system = "slurm"
cores = {cores}
memory = "2GB"
[cluster.options]
queue = "{queue}"
walltime = "{walltime}"
job_name = "{name}"
log_directory = "my logs $(touch executed) 100%"
scheduler_options = {{ host = "127.0.0.1" }}
worker_extra_args = ["--host", "127.0.0.1"]
job_script_prologue = ["{prologue}"]
"""
DEFAULTS = {"steps": 1, "pause": 0, "cores": 1, "queue": "normal", "walltime": "00:01:00", "prologue": ""}
# Each scenario's settings, expected exit status and expected output.
SCENARIOS = {
    "time-limit": ({"steps": 100, "pause": 2}, 0, "slow.nc"),
    "no-progress": ({"pause": 1000}, 2, "3 batch jobs in a row"),
    "quoting": ({"cores": 2, "walltime": "00:10:00"}, 0, "slow.nc"),
    "rejected": ({"queue": "missing"}, 2, "invalid partition"),
    "never-starts": ({"walltime": "02:00:00"}, 2, "PartitionTimeLimit"),
    "broken-worker": ({"prologue": "exit 1"}, 2, "3 batch jobs in a row"),
}


def get_output(*arguments):
    return subprocess.run(arguments, capture_output=True, text=True, check=False).stdout


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {timeout} s"
        time.sleep(0.2)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def start_slurm(root):
    host = socket.gethostname().partition(".")[0]
    # NoInAddrAny binds the daemons to the address of the host's name.
    if not socket.gethostbyname(host).startswith("127."):
        sys.exit(f"{host} does not resolve to loopback, so SLURM would listen on the network.")
    ports = {"controller_port": find_free_port(), "node_port": find_free_port()}
    (root / "slurm.conf").write_text(SLURM_CONFIG.format(host=host, root=root, **ports))
    os.environ["SLURM_CONF"] = str(root / "slurm.conf")
    for name in ("state", "spool"):
        (root / name).mkdir()
    root.chmod(0o711)  # munged requires that clients can reach its socket
    subprocess.run(["mungekey", "--create", f"--keyfile={root}/munge.key"], check=True)
    with ExitStack() as stack:

        def start_daemon(*arguments):
            log = stack.enter_context((root / f"{arguments[0]}.log").open("w"))
            process = stack.enter_context(subprocess.Popen(arguments, stdout=log, stderr=log))
            stack.callback(process.terminate)

        files = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
        start_daemon("munged", "--foreground", *(f"--{key}={root}/munge.{end}" for key, end in files.items()))
        wait_until((root / "munge.socket").exists)
        start_daemon("slurmctld", "-D")
        start_daemon("slurmd", "-D")
        wait_until(lambda: get_output("sinfo", "--noheader", "--format=%t").strip() == "idle")
        for port in ports.values():
            listeners = get_output("ss", "-Hltn", f"sport = :{port}").splitlines()
            assert [line.split()[3][:4] for line in listeners] == ["127."], listeners
        stack.callback(wait_until, lambda: not get_output("squeue", "--noheader"))
        stack.callback(get_output, "scancel", "--partition=normal")
        yield


def run_popinfer(directory, *arguments):
    command = [sys.executable, "-m", "popinfer", "run", "config.toml", *arguments]
    return subprocess.run(
        command, cwd=directory, capture_output=True, text=True, timeout=TIMEOUT, check=False
    )


def run_scenario(root, name):
    settings, expected_status, expected_output = SCENARIOS[name]
    settings = DEFAULTS | settings
    directory = root / f"{name} $(touch executed) it's $HOME"
    directory.mkdir()
    (directory / "slow.py").write_text(PLUGIN)
    (directory / "config.toml").write_text(CONFIG.format(name=name, **settings))
    process = run_popinfer(directory, "--out", "out")
    output = process.stdout + process.stderr
    assert process.returncode == expected_status, output
    assert expected_output in output, output
    assert "Traceback" not in output, output
    assert not list(root.rglob("executed"))
    wait_until(lambda: not get_output("squeue", "--noheader", f"--name={name}"))
    job_log = root / "jobs.log"
    records = job_log.read_text().splitlines() if job_log.exists() else []
    states = [line.split("JobState=")[1].split()[0] for line in records if f" Name={name} " in line]
    summary = f"{name}: exit {process.returncode}, jobs {states}"
    if expected_status:
        return f"{summary}\n  {process.stderr.splitlines()[-1]}"
    assert list(directory.glob("my logs*/*.err"))
    run_popinfer(directory, "--out", "local", "--workers", "2", "--set", "estimator.pause=0")
    result, expected = (read_result(directory / out / "slow.nc") for out in ("out", "local"))
    xr.testing.assert_equal(result["posterior"], expected["posterior"])
    assert result.attrs["seconds"] >= settings["steps"] * settings["pause"]
    assert name != "time-limit" or "TIMEOUT" in states
    return f"{summary}, {result.attrs['seconds']:.0f} s in all attempts, draws equal to a local run's"


def main():
    with (
        tempfile.TemporaryDirectory() as directory,
        start_slurm(Path(directory)),
        ThreadPoolExecutor(3) as pool,
    ):
        print(get_output("sinfo", "--version").strip())
        for summary in pool.map(lambda name: run_scenario(Path(directory), name), sys.argv[1:] or SCENARIOS):
            print(summary, flush=True)


if __name__ == "__main__":
    main()

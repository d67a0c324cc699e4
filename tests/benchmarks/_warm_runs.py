"""Run configs in sequence through `popinfer.run`, and print each one's cost as JSON after `cost`."""

import json
import resource
import sys
import time
import warnings

import popinfer

if __name__ == "__main__":
    # Makes a result's `seconds` CPU time, like the other measurements.
    time.perf_counter = time.process_time
    warnings.filterwarnings("ignore", ".* has not converged")
    for config in sys.argv[1:]:
        start = time.process_time()
        results = popinfer.run(config, quiet=True)
        cost = {
            "seconds": time.process_time() - start,
            "peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
            "methods": {label: tree.attrs["seconds"] for label, tree in results.items()},
        }
        print("\ncost", json.dumps(cost), flush=True)

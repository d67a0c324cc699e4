"""Table 1 of the Beta-DNN paper: its network on catalogues of exact spins from a Beta(3.2, 4.5).

Run it as `python beta_dnn_table_1.py`. Each cell is the median and 68% interval of 1,000 catalogues.
"""

import numpy as np

import popinfer


def compute_quantiles(bins, events, rng):
    """The 16%, 50% and 84% quantiles, a row for α and a row for β."""
    network = popinfer.load("estimator", "beta-dnn-published", bins=bins)
    predicted = network.predict(rng.beta(3.2, 4.5, (1000, events)))
    return np.quantile(predicted, [0.16, 0.5, 0.84], axis=0).T


if __name__ == "__main__":
    rng = np.random.default_rng(1)
    print("| Bins | α, 70 events | β, 70 events | α, 1,000 events | β, 1,000 events |\n" + "|---" * 5 + "|")
    for bins in (5, 10, 20):
        rows = np.vstack([compute_quantiles(bins, events, rng) for events in (70, 1000)])
        cells = [f"{median:.2f} +{high - median:.2f} −{median - low:.2f}" for low, median, high in rows]
        print(f"| {bins} | {' | '.join(cells)} |")

"""The fast engine. `engine` calls the other modules:

- `search`, `heavy_search` and `reference` find the best-fit waveform;
- `binning` and `alignment` compute the likelihood by relative binning, and `refinement` checks it;
- `extrinsic`, `sky` and `polarisation` draw times, positions and angles, which `marginal` integrates over;
- `channels` gives those draws the Earth's rotation;
- `harmonics` and `harmonic_marginal` extend both to precession, higher modes and calibration errors;
- `ridge` and `coordinates` define the sampling coordinates;
- `profile` maximises over the extrinsic parameters, for the check of the priors' bounds.
"""

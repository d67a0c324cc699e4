site_name: popinfer
site_description: Population inference from gravitational-wave events
theme:
  name: readthedocs
  highlightjs: false
markdown_extensions: [tables, fenced_code, {toc: {permalink: true}}]
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Home: index.md
  - Tutorials:
      - Black-hole populations: tutorials/black-holes.md
      - The equation of state: tutorials/equation-of-state.md
      - From strain to a forecast: tutorials/strain.md
      - Writing a plugin: tutorials/plugin.md
  - Guides:
      - Running and resuming: running.md
      - Catalogues and injections: catalogs.md
      - Frames and sampling priors: sampling-priors.md
      - Public data: data.md
      - Comparing and calibrating: comparing.md
      - Plots: plots.md
      - Robustness checks: robustness.md
      - Exporting results: exporting.md
      - Parallel work and clusters: parallel.md
      - Coming from gwpopulation or bilby: migrating.md
  - Methods:
      - Populations: methods/populations.md
      - The smooth likelihood: methods/smooth-likelihood.md
      - Models: methods/models.md
      - Compilation: methods/compilation.md
      - Beta-DNN: methods/beta-dnn.md
      - Equations of state: methods/equations-of-state.md
      - μ-TOV: methods/mu-tov.md
      - Events from strain: methods/events.md
      - Combiners: methods/combiners.md
      - Constraints: methods/constraints.md
      - Forecasts: methods/forecasts.md
      - Sampling: methods/sampling.md
      - Priors that bind: methods/prior-bounds.md
  - Validation:
      - Populations: validation/populations.md
      - The smooth likelihood: validation/smooth-likelihood.md
      - Beta-DNN: validation/beta-dnn.md
      - Stars: validation/stars.md
      - Events: validation/events.md
      - Stacking: validation/stacking.md
      - Sampling: validation/sampling.md
      - Catalogues: validation/catalogs.md
  - Performance: performance.md
  - Reference:
      - Configs: reference/config.md
      - Plugins: reference/plugins.md
      - Interfaces: reference/interfaces.md
      - Priors: reference/priors.md
      - Results: reference/results.md
      - Notes and warnings: reference/notes.md
  - Architecture: architecture.md
  - Changelog: changelog.md

site_name: pyfh
site_dir: build/site
use_directory_urls: false # so that the pages open from a folder, with no server
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - Jobs: [crops.md, poverty.md, prevalence.md, panel.md, from-r.md]
  - Models:
      [model.md, statistics.md, records.md, formulas.md, covariates.md, constraints.md,
       space-and-time.md, survey.md]
  - After the fit: [checks.md, benchmarks.md, derived.md, report.md, release.md]
  - Files and commands: [files.md, cli.md, batches.md, datasets.md]
  - Evidence: [intervals.md, performance.md, r-compare.md, methods.md]
  - Other tools: [mcmc.md, phase.md]
  - Reference: [reference.md, internals.md]

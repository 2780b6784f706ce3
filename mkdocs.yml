site_name: xmetrics
theme:
  name: material
  font: false
  features: [navigation.sections, toc.integrate]
extra_css: [style.css]
nav:
  - Install and examples: index.md
  - Scores:
      - choosing.md
      - matching.md
      - features.md
      - neighbors.md
      - gradients.md
  - Input:
      - inputs.md
      - samples.md
      - limits.md
  - Training and scale:
      - streaming.md
      - synchronisation.md
      - distributed.md
      - torchmetrics.md
      - frameworks.md
      - backends.md
  - Analysis:
      - comparing.md
      - uncertainty.md
      - recipes.md
      - single_cell.md
  - Reference:
      - scores.md
      - api.md
      - migrating.md
      - benchmarks.md
      - architecture.md
exclude_docs: |
  __pycache__/
  hooks.py
  runtime_docstrings.py
validation:
  anchors: warn
hooks:
  - docs/hooks.py
markdown_extensions:
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/runtime_docstrings.py]
            docstring_style: numpy
            docstring_options:
              warn_unknown_params: false
            heading_level: 3
            show_bases: false
            show_root_heading: true
            show_source: false
            members_order: source
            merge_init_into_class: true
            filters: ["!^_", "^__add__$"]

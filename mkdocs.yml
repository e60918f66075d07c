site_name: ridgekit
theme: readthedocs
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            inherited_members: true
            members_order: source
            filters: ["!^_"]
nav:
  - index.md
  - terms.md
  - estimators.md
  - tables.md
  - command-line.md
  - inference.md
  - theory.md
  - migration.md
  - scaling.md
  - saved-models.md
  - accuracy.md
  - benchmarks.md
  - api.md
  - architecture.md

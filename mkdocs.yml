site_name: batchnlp
site_dir: build/site
theme: readthedocs
strict: true
markdown_extensions: [tables]
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_if_no_docstring: false
            docstring_options: { warnings: false }
nav:
  - Quick start: index.md
  - Guides:
      - modelling.md
      - scan.md
      - evaluating.md
      - solving.md
      - methods.md
      - loops.md
      - tutorials/fleet-mpc.md
      - tutorials/ode-fits.md
      - tutorials/own-solver.md
      - problems.md
      - power-grids.md
      - importing.md
      - nl-files.md
      - command.md
      - files.md
      - datasets.md
      - clusters.md
  - Learning:
      - pytorch.md
      - jax.md
      - training.md
      - tutorials/dc3.md
      - tutorials/ac-opf.md
  - Primitives:
      - sparse-products.md
      - margin-softmax.md
      - ldl.md
  - Reference:
      - coming-from.md
      - reference.md
      - limits.md
      - speed.md
      - architecture.md

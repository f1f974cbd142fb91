site_name: mdsformat
theme:
  name: readthedocs
  highlightjs: false
use_directory_urls: false
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_attribute_values: false
            merge_init_into_class: true
            show_signature: false
            inherited_members: true
            docstring_section_style: list
            docstring_options:
              warnings: false
nav:
  - index.md
  - migrating.md
  - writing.md
  - encodings.md
  - converting.md
  - reading.md
  - training.md
  - trainers.md
  - mixing.md
  - remote.md
  - cli.md
  - guarantees.md
  - format.md
  - benchmarks.md
  - architecture.md
  - api.md

project:
  type: website
  output-dir: _docs
  render: [index.md, docs/*.md, data/README.md, tutorials/*.ipynb, "[0-9]*/*.ipynb"]

filters: [links.lua]

format:
  html:
    theme: cosmo
    html-math-method: mathml  # needs no script from a CDN
    toc: true
    toc-expand: 2
    code-overflow: wrap
    tbl-colwidths: false
    grid: {body-width: 1000px, margin-width: 200px}

website:
  title: kgenb
  navbar:
    background: primary
    search: true
  sidebar:
    style: floating
    collapse-level: 1
    contents:
      - text: Start
        href: index.md
      - section: Tutorials
        contents:
          - tutorials/your_own_graph.ipynb
          - tutorials/disease_genes.ipynb
          - tutorials/own_model.ipynb
          - tutorials/pykeen_models.ipynb
      - section: Manual
        contents:
          - docs/training.md
          - docs/recipe.md
          - docs/data.md
          - docs/prediction.md
          - docs/evidence.md
          - docs/models.md
          - docs/studies.md
          - docs/sweeps.md
          - docs/reproducibility.md
          - docs/gpu.md
          - docs/clusters.md
          - docs/hynt.md
          - docs/genes.md
      - section: Measurements
        contents:
          - docs/results.md
          - docs/benchmarks.md
      - section: Reference
        contents:
          - docs/api.md
          - docs/settings.md
          - docs/development.md
      - section: Source
        contents:
          - {section: core, contents: "00_core/*.ipynb"}
          - {section: config, contents: "01_config/*.ipynb"}
          - {section: data, contents: "02_data/*.ipynb"}
          - {section: stability, contents: "03_stability/*.ipynb"}
          - {section: backends, contents: "04_backends/*.ipynb"}
          - {section: models, contents: "05_models/*.ipynb"}
          - {section: evaluation, contents: "06_evaluation/*.ipynb"}
          - {section: training, contents: "07_training/*.ipynb"}
          - {section: plots, contents: "08_plots/*.ipynb"}
          - {section: runs, contents: "09_runs/*.ipynb"}
          - {section: analysis, contents: "10_analysis/*.ipynb"}
          - {section: execution, contents: "11_execution/*.ipynb"}
          - {section: experiments, contents: "12_experiments/*.ipynb"}
          - {section: cli, contents: "13_cli/*.ipynb"}
          - {section: paths, contents: "14_paths/*.ipynb"}

stages:
  data:
    cmd: riskflock dataset pima --out data/pima.csv
    deps:
      - src/riskflock/datasets
    outs:
      - data/pima.csv

  # DVC cannot see the installed riskflock, so this always runs, and writes hashes of its code.
  code:
    cmd: riskflock stage code
    always_changed: true
    outs:
      - results/code/training
      - results/code/report

  # Checks the table, then trains only the models whose data, settings or code have changed.
  # The outputs persist, so that the other models are kept.
  evaluate:
    cmd: riskflock stage evaluate
    deps:
      - ${table.path}
      - results/code/training
    params:
      - seed
      - table
      - steps
      - validation
      - tuning
      - models
    outs:
      - results/cohort.json:
          persist: true
      - results/models:
          persist: true
      - results/optuna.log:
          persist: true

  compare:
    cmd: riskflock stage compare
    deps:
      - ${table.path}
      - results/code/report
      - results/cohort.json
      - results/models
    params:
      - params.yaml:
    outs:
      - results/report.html
      - results/report.docx
      - results/tables.xlsx
      - results/predictions.csv
      - results/evidence.json
      - results/training.json
      - results/settings.json
      - results/figures
      - results/plots
      - results/svg
      # Git versions these aggregates, so a comparison of revisions needs no remote.
      - results/metrics.json:
          cache: false
      - results/aggregates/roc.json:
          cache: false
      - results/aggregates/calibration.json:
          cache: false
      - results/aggregates/swarm_fitness.json:
          cache: false
    metrics:
      - results/aggregates/best.json:
          cache: false
      - results/aggregates/models.json:
          cache: false

  # DVC cannot inspect MLflow's store, so this always runs. It logs only what the store lacks.
  publish:
    cmd: riskflock stage publish
    always_changed: true
    deps:
      - results/evidence.json

plots:
  - results/aggregates/roc.json:
      template: by-model
      title: ROC
      x: false_positive_rate
      y: sensitivity
      x_label: 1 - specificity
      y_label: Sensitivity
  - results/aggregates/calibration.json:
      template: by-model
      title: Calibration
      x: predicted
      y: observed
      x_label: Predicted
      y_label: Observed
  - results/aggregates/swarm_fitness.json:
      template: by-model
      title: Swarm search
      x: iteration
      y: loss
      x_label: Iteration
      y_label: Lowest training loss

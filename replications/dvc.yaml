# The five papers, on the shipped data:  dvc repro replications/dvc.yaml
stages:
  replicate:
    foreach: [nephropathy, diabetes, arthritis, hypertension, parkinson]
    do:
      wdir: ..
      cmd: riskflock replicate ${item} --out replications/${item}
      deps:
        - src/riskflock
      outs:
        - replications/${item}

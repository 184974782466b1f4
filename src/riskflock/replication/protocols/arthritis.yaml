title: "Bai Yunjing et al.: a conjugate-gradient BP model of rheumatoid arthritis syndromes"
outcome_type_name: multilabel
dataset: nhanes
is_substitute_dataset: true
columns:
  table:
    outcome: [arthritis, asthma, diabetes, heart_attack, stroke, cancer]
    predictors:
      [little_interest, feeling_down, poor_sleep, tiredness, poor_appetite, low_self_worth,
       poor_concentration, slow_or_restless, thoughts_of_death, age, bmi]
    filters: {seqn: {high: 95300}, feeling_down: {}}
public_table_columns:
  - table:
      outcome: [label1, label2, label3, label4, label5, label6]
  - table:
      outcome:
        [FIBR_PREDS, PREDS_TAH, JELUD_TAH, FIBR_JELUD, A_V_BLOK, OTEK_LANC, RAZRIV, DRESSLER, ZSN,
         REC_IM, P_IM_STEN]
      drop: [LET_IS]
    exclude: _[123]_n$

steps: {scale: minmax, pca: {variance: 0.95}}
models:
  bp:
    hidden_units: 100
    hidden_layers: 2
    solver: scg
    loss: squared_error
    bound: 0.5
    goal: 0.01
    epochs: 500
    alpha: 0
    early_stopping: false
    networks: 1
    scaling: null
plan: {seeds: 20, folds: 3}
quick_plan: {seeds: 4}

published:
  components: 98
  variance kept %: 95.035
  fold 1 epochs: 89
  fold 2 epochs: 56
  fold 3 epochs: 58
  fold 1 training error: 0.00945059
  fold 2 training error: 0.00942347
  fold 3 training error: 0.00917436
  "primary and secondary: single-syndrome specificity %": 81.31
  "primary and secondary: single-syndrome accuracy %": 95.7
  "primary and secondary: diagnostic accuracy %": 90.72
leaks:
  - Scaling and PCA are fitted on all rows.
assumptions:
  - The network takes PCA's output, and the goal of 0.01 is squared error.
  - An output on a grade boundary takes the higher grade, and ties in grade are broken by the raw output.
  - Diagnostic accuracy requires every label to be correct. The paper's definition was probably less strict, since its two accuracies imply 4.6 incorrect labels in each misclassified case.

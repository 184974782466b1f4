title: "Zhou Kaiwen et al.: neural-network hypertension prediction for smart-community residents"
outcome_type_name: binary
dataset: nhanes
is_substitute_dataset: true
columns:
  table:
    outcome: high_bp
    predictors:
      [sex, age, height_cm, weight_kg, smoked_100, alcohol_g_day1, vigorous_work, sitting_min,
       moderate_exercise, sleep_h, worried]
    missing_codes: {sitting_min: [7777, 9999]}
    filters: {age: {low: 18, high: 60}}
  masked: sitting_min
  by: [sex, age, vigorous_work]
  cuts: {age: [32, 46]}

yaml_anchors:
  network: &network
    model: bp
    activation: logistic
    output_activation: logistic
    solver: lm
    epochs: 1000
    alpha: 0
    validation_fraction: 0.15
    networks: 1
    scaling: minmax
models:
  imputer: {<<: *network, hidden_units: [4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14]}
  classifier: {<<: *network, hidden_units: [5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15], one_hot: true}
plan:
  seeds: 20
  masked_training_test_sizes: [50, 500, 270]
  imputer_repeats: 100
  classifier_repeats: 50
quick_plan: {seeds: 8, imputer_repeats: 10, classifier_repeats: 5}

published:
  imputer hidden units: 5
  imputer error %: 4.7
  masked-row error %, BP: 5.3
  masked-row error %, group mean: 11.7
  classifier hidden units: 7
  classifier error %: 4.32
  accuracy % with BP values: 92
  accuracy % with group mean values: 86
leaks:
  - Both hidden sizes are selected on the test rows. Leak-free, they are selected on a quarter of the training rows.
assumptions:
  - An imputer's error is the mean of |estimate - true| / |true|, over true values other than zero. The classifier's is its misclassification rate.
  - Masked cells are missing values, not zeros. Where a table has no exercise time, sitting time is masked.
  - The networks stop early on a seventh of their training rows, as MATLAB does by default.
  - A group of fewer than three rows gets the overall mean.

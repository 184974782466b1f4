title: An optimized neural network prediction for diabetes risk based on improved lion swarm algorithm
outcome_type_name: binary
dataset: pima
is_substitute_dataset: false
columns:
  table: {outcome: diabetes}

steps: {smote: true, rfe: true, scale: minmax}
yaml_anchors:
  network: &network
    hidden_units: 50
    hidden_layers: 2
    solver: gd
    learning_rate: 0.1
    epochs: 5000
    alpha: 0
    early_stopping: false
    networks: 1
    scaling: null
  swarm: &swarm {<<: *network, population: 30, iterations: 500, bound: 0.1}
models:
  knn: {n_neighbors: [3, 5, 7, 9, 11, 15, 21]}
  svm: {C: [0.1, 1, 10, 100], gamma: [0.1, 1, 10]}
  random-forest: {min_samples_leaf: [3, 10]}
  naive-bayes: {var_smoothing: 1.0e-9}
  decision-tree: {max_depth: 30, min_samples_leaf: 3}
  bp: *network
  lso-bp: *swarm
  ilso-bp: *swarm
  ga-bp: {<<: *swarm, iterations: 517}
  pso-bp: *swarm
  woa-bp: *swarm
plan: {seeds: 20, test_fraction: 0.3, second_test_fraction: 0.2, tuning_folds: 5}
quick_plan: {seeds: 4}

published:
  test rows: 184
  features kept by RFE: 8
  bp accuracy %: 85.33
  lso-bp accuracy %: 86.41
  ilso-bp accuracy %: 87.5
  ilso-bp AUC: 0.8673
  woa-bp accuracy %: 77.86
  pso-bp accuracy %: 79.77
  ga-bp accuracy %: 84.71
  bp seconds: 154
  lso-bp seconds: 126
  ilso-bp seconds: 129
  4 features without SMOTE accuracy %: 68.83
  4 features with SMOTE accuracy %: 64.13
  8 features without SMOTE accuracy %: 83.12
  8 features with SMOTE accuracy %: 87.5
leaks:
  - After SMOTE the rows are pooled and split again, so the test set holds synthetic rows. We infer this; the paper's accuracies are all fractions of 184 rows, a fifth of that pool.
assumptions:
  - Inputs are min-max scaled, the output is logistic, and impossible zeros are not replaced.
  - The swarm selects the initial weights for gradient descent.
  - The models use all features, as the paper's RFE did. Ours ranks by standardised logistic coefficients.
  - The baselines' grids are ours, and a tree's leaf contains at least three rows.
  - The paper quotes GA-, PSO- and WOA-BP from elsewhere. We run them, at ILSO's number of evaluations.

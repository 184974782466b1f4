title: "Zou Qiong et al.: an SSA-optimised BP network for type 2 diabetic nephropathy"
outcome_type_name: binary
dataset: nhanes
is_substitute_dataset: true
columns:
  table:
    outcome: diabetes
    predictors: [sex, age, bmi, waist_cm, pulse, cholesterol, hba1c, systolic, diastolic, smoked_100]
    types: {smoked_100: category}
    bins: {age: [40, 60], bmi: [18.5, 24, 28]}
    filters: {seqn: {high: 94300}, hba1c: {}, waist_cm: {}, systolic: {}, cholesterol: {}}
public_table_columns:
  - table:
      outcome: NEFRO
      predictors: [SEXO, EDAD, IMC, DURATION, FBS, A1C, LDL, HDL, TG, TRAT, SYST, DIAST]
      bins: {EDAD: [40, 60], DURATION: [10], IMC: [18.5, 24, 28]}
      filters: {TIPO: 2}

steps: {univariate_screen: true, lasso: {folds: 10}, scale: minmax}
yaml_anchors:
  network: &network
    {solver: lm, one_hot: true, output_activation: identity, scaling: null, alpha: 0, networks: 1}
models:
  logistic: {C: 1.0e+6}
  knn: {n_neighbors: [2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15], weights: distance}
  svm: {C: [0.001, 0.01, 0.1, 1, 5, 10, 100, 1000], gamma: [0.1, 0.5, 1, 2, 3, 4]}
  bp:
    <<: *network
    size_rule: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
    epochs: 1000
    goal: 0.0001
    validation_fraction: 0.15
  ssa-bp:
    <<: *network
    population: 30
    iterations: 50
    safety_threshold: 0.6
    producer_share: 0.7
    scout_share: 0.2
    bound: 3
plan: {seeds: 30, splits: {"8:2": 0.2, "7:3": 0.3}, tuning_folds: 10, candidate_epochs: 5}
quick_plan: {seeds: 6}

published:
  "8:2 lambda.1se": 0.06819187
  "8:2 predictors after the screen": 10
  "8:2 predictors after LASSO": 5
  "8:2 b of DURATION[>=10]": 1.889
  "8:2 b of LDL": 1.294
  "8:2 b of SYST": 1.586
  "8:2 logistic intercept": 1.861
  "8:2 Nagelkerke R2": 0.767
  "8:2 knn n_neighbors": 14
  "8:2 svm C": 10
  "8:2 svm gamma": 0.1
  "8:2 hidden units": 8
  "8:2 SSA's best iteration": 20
  "8:2 logistic test accuracy %": 83.33
  "8:2 logistic test precision %": 91.67
  "8:2 logistic test sensitivity %": 78.57
  "8:2 knn test accuracy %": 79.17
  "8:2 svm test accuracy %": 79.17
  "8:2 bp test accuracy %": 87.5
  "8:2 bp test sensitivity %": 92.31
  "7:3 predictors after LASSO": 7
  "7:3 b of DURATION[>=10]": 1.915
  "7:3 b of LDL": 1.764
  "7:3 logistic intercept": -16.041
  "7:3 Nagelkerke R2": 0.739
  "7:3 knn n_neighbors": 9
  "7:3 svm C": 1
  "7:3 svm gamma": 0.1
  "7:3 hidden units": 12
  "7:3 SSA's best iteration": 5
  "7:3 bp test accuracy %": 72.22
  "7:3 ssa-bp test accuracy %": 91.67
leaks:
  - SSA's fitness is the mean of training and test accuracy. Leak-free, a fifth of the training rows replaces the test rows.
  - The univariate screen is fitted on all rows.
assumptions:
  - BMI is binned at 18.5, 24 and 28. The paper's other bin edges are unavailable, so our coefficients of LDL and pressure are for one unit, and are not comparable with the paper's. A category's first level is its reference.
  - LASSO is scored by binomial deviance; the paper says squared error. Its R2 is taken to be Nagelkerke's.
  - KNN weighs neighbours by distance, not by rank.
  - BP stops early on a seventh of its training rows, as MATLAB does by default. Its size is chosen by ten-fold accuracy.
  - SSA searches weights in [-3, 3], and trains each candidate for five epochs before scoring it, after the script whose settings match the paper's. Its update rules are the original authors'.

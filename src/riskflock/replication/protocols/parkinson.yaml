title: "Luo Chengmin and Wang Tao: a linear mixed model with BP-L2 for Parkinson's speech signals"
outcome_type_name: regression
dataset: nhanes-readings
is_substitute_dataset: true
columns:
  table: {outcome: systolic, group: seqn}
public_table_columns:
  - table: {outcome: mean_MFCC_2nd_coef, group: id, drop: [class]}
    exclude: MFCC|delta|[Ll]og_energy
  - table: {outcome: total_UPDRS, group: "subject#", drop: [motor_UPDRS]}

steps: {remove_outliers: {z: 3}, forest_screen: {keep: 7}}
models:
  bp: {hidden_units: 8, solver: sgd, bound: 1, scaling: standard, networks: 1}
plan:
  {seeds: 20, test_fraction: 0.2, trees: 500, epochs: 10000, max_steps: null, learning_rate: 0.001}
# max_steps limits rows x epochs, since SGD takes one step for each row.
quick_plan: {seeds: 6, trees: 100, max_steps: 12000, learning_rate: 0.005}

published:
  pairs with r of 0.8 or more: 3
leaks:
  - No patient is held out. The screen and both models are fitted on the patients on whom they are scored.
  - The network's fitted values replace the response, which lowers AIC regardless of their accuracy. We infer this. Leak-free, they are cross-fitted by patient and enter as one more covariate.
assumptions:
  - The paper does not name its response or its predictors, and its criteria are unavailable, so its coefficients cannot be matched. For the speech data we take the mean second MFCC, and exclude its family.
  - Outliers lie beyond three SDs of the response. Importance is by permutation, on patients held out from the forest.
  - The network has 8 tanh units. Its L2 and stopping epoch are chosen on a fifth of its training rows.
  - Both models have a random intercept, and are fitted by maximum likelihood.

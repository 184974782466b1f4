format: 1               # The version of this file's format
name: pima              # The name of the MLflow experiment and the registered model
seed: 0                 # The random seed of the folds, the trials and every fit
threshold: null         # A risk of at least this is an event. null is the training prevalence
grades: false           # For several labels: also output grades, primary and secondary
subgroups: []           # Columns that define subgroups for the report
registered_model: null  # The model to register; by default, the best one that can be stored

table:
  path: data/pima.csv   # The table, relative to this file
  outcome: [diabetes]   # The column to predict; several yes/no columns make it multi-label
  sheet: null           # A workbook's sheet, by name or number from 1
  header: null          # The line that holds the column names; 0 if none does
  hidden_rows: null     # A sheet's hidden rows: include or exclude
  encoding: null        # The text's encoding, such as gbk or cp1252
  separator: null       # A text file's separator: one character, or "tab"
  decimal: null         # The decimal mark
  missing_values: []    # Additional missing-value tokens, in any column
  types: {}             # Column: number, category, date or text
  drop: []              # Columns to exclude
  kind: null            # binary, multiclass, multilabel or regression
  positive: []          # The outcome's value or values that are the event
  predictors: []        # Use only these columns as predictors
  keep: []              # Predictors to use even if the audit would exclude them
  verified: []          # Columns whose suspicious values are correct
  reference_scores: []  # Existing scores to compare with
  reference_risks: []   # Existing risks, from 0 to 1, to compare with
  group: null           # Identifies patients, whose rows share a fold
  blank_identifiers: null # Rows with no patient identifier: exclude, previous or separate
  similar_rows: null    # Rows that resemble one patient's: group or independent
  site: null            # The column for leave-one-site-out validation
  time: null            # The column for validation on the latest rows
  date_format: null     # The time column's format, such as %d/%m/%Y
  missing_codes: {glucose: [0], diastolic: [0], triceps: [0], insulin: [0], bmi: [0]} # Column: codes for "not measured"
  ranges: {}            # Column: [low, high]; other values are missing
  filters: {}           # Column: the values to keep, or {low: , high: }; other rows are excluded
  bins: {}              # Column: cut points; a value on a cut goes to the bin above

steps:
  remove_outliers: null # Exclude training rows with an outlying outcome: true, or {z: 3}
  group_mean_imputer: null # {by: [sex, age], cuts: {age: [35, 50]}}
  bp_imputer: false     # Predict missing values, instead of using medians and indicators
  univariate_screen: null # true, or {level: 0.05}
  lasso: null           # true, or {folds: 10}
  forest_screen: null   # true, or {keep: 7, trees: 500}
  collinearity_screen: null # true, or {correlation: 0.8, inflation: 10}
  rfe: null             # true, or {keep: 5}
  smote: null           # true, or {neighbours: 5}; risks are corrected for it
  scale: null           # standard or minmax
  pca: null             # true, or {variance: 0.95}; of min-max scaled columns by default
  max_predictors: null  # Select at most this many columns in each training set, before any step
  required_predictors: [] # Columns that every selection keeps

validation:
  folds: 5              # Outer folds, stratified and shared by all models
  repeats: null         # Repetitions, each with new random folds. null is 4, or fewer if large
  holdout: null         # Hold out this fraction of the rows instead of using folds
  bootstrap: 0          # Also refit everything on this many resamples, for optimism and stability

tuning:
  trials: null          # For each model, in each fold; 0 for none. null is 20, or fewer if wide
  inner_folds: 3        # Folds of the training rows that score a trial
  pruning: true         # Stop trials whose loss is above the median
  rows: 5000            # Trials use a sample of about this many training rows; null for all
  minutes: null         # A time budget for all the trials; results then vary from run to run
  sensitivity: null     # Choose the threshold in the training rows, to reach this sensitivity
  specificity: null     # Or to reach this specificity

gate:
  min_events: 30        # At least this many patients have each outcome, and as many do not
  auc_above: 0.5        # The AUC's interval lies above this
  r2_above: 0.0         # For regression, the interval of R2 lies above this
  slope: [0.8, 1.25]    # The calibration slope's interval overlaps this range
  odds_ratio: 1.25      # The tolerated factor between observed and predicted odds
  net_benefit: true     # Its net benefit exceeds that of treating all or none
  champion_margin: 0.0  # Its log loss or RMSE exceeds the champion's by at most this

# The models to compare. Each setting is a fixed value, a list of choices, or a range to search.
# One that is left out takes the default below; docs/settings.md in riskflock lists them all.
models:
  ssa-bp:
    hidden_units: {low: 4, high: 32, log: true}
    alpha: {low: 0.0001, high: 0.02, log: true}
    population: {low: 10, high: 40, log: false}
    iterations: {low: 5, high: 40, log: true}
    bound: {low: 0.05, high: 1.0, log: true}
    producer_share: {low: 0.1, high: 0.7, log: false}
    scout_share: {low: 0.05, high: 0.3, log: false}
    safety_threshold: {low: 0.5, high: 1.0, log: false}
  ilso-bp:
    hidden_units: {low: 4, high: 32, log: true}
    alpha: {low: 0.0001, high: 0.02, log: true}
    population: {low: 10, high: 40, log: false}
    iterations: {low: 5, high: 40, log: true}
    bound: {low: 0.05, high: 1.0, log: true}
    adult_share: {low: 0.1, high: 0.5, log: false}
  bp:
    hidden_units: {low: 4, high: 32, log: true}
    alpha: {low: 0.0001, high: 0.02, log: true}
  logistic:
    C: {low: 0.001, high: 100.0, log: true}
  random-forest:
    min_samples_leaf: {low: 3, high: 30, log: true}
    max_features: {low: 0.1, high: 0.8, log: true}
  gradient-boosting:
    learning_rate: {low: 0.01, high: 0.3, log: true}
    max_iter: {low: 30, high: 200, log: true}
    max_depth: {low: 1, high: 6, log: false}
    min_samples_leaf: {low: 5, high: 50, log: true}
    l2_regularization: {low: 0.01, high: 30.0, log: true}
  ensemble: {}

# Generates expected values for tests/evaluation/test_evaluation.py.
# Run from the repository root:
#   Rscript tests/r/evidence.R
# Requires pROC, rms, pmsampsize and jsonlite. The risks are deliberately miscalibrated.
suppressPackageStartupMessages({
  library(pROC)
  library(rms)
  library(pmsampsize)
  library(jsonlite)
})
pima <- read.csv("src/riskflock/datasets/pima.csv")
risks <- round(plogis(-10 + 0.045 * pima$glucose + 0.1 * pima$bmi + 0.02 * pima$age), 3)
risks <- pmin(pmax(risks, 0.001), 0.999)

set.seed(0)
evaluate_first_rows <- function(rows) {
  y <- pima$diabetes[1:rows]
  p <- risks[1:rows]
  curve <- roc(y, p, direction = "<", levels = c(0, 1))
  slope_model <- lrm(y ~ qlogis(p), x = TRUE, y = TRUE)
  intercept_model <- glm(y ~ 1, offset = qlogis(p), family = binomial)
  list(
    rows = rows, delong = as.numeric(ci.auc(curve)),
    bootstrap = as.numeric(
      ci.auc(curve, method = "bootstrap", boot.n = 10000, boot.stratified = FALSE)
    ),
    val_prob = as.list(val.prob(p, y, pl = FALSE)[c("C (ROC)", "Brier", "Intercept", "Slope")]),
    slope_se = sqrt(vcov(robcov(slope_model))[2, 2]),
    in_the_large = unname(coef(intercept_model)),
    lowess = approx(lowess(p, y, iter = 0), xout = 1:8 / 10, ties = mean)$y
  )
}

compute_sample_sizes <- function(...) {
  invisible(capture.output(result <- pmsampsize(...)))
  c(list(...), list(sizes = unname(result$results_table[, 1])))
}
reference <- list(
  versions = sapply(
    c("base", "pROC", "rms", "pmsampsize"),
    function(p) format(packageVersion(p)), simplify = FALSE
  ),
  cohorts = lapply(c(124, 768), evaluate_first_rows),
  binary = list(
    compute_sample_sizes(type = "b", csrsquared = 0.288, parameters = 24, prevalence = 0.174),
    compute_sample_sizes(type = "b", csrsquared = 0.109, parameters = 8, prevalence = 0.349),
    compute_sample_sizes(type = "b", csrsquared = 0.027, parameters = 30, prevalence = 0.02)
  ),
  continuous = list(
    compute_sample_sizes(type = "c", rsquared = 0.2, parameters = 25, intercept = 1.9, sd = 0.6),
    compute_sample_sizes(type = "c", rsquared = 0.15, parameters = 4, intercept = 107, sd = 23),
    compute_sample_sizes(type = "c", rsquared = 0.7, parameters = 60, intercept = 26.7, sd = 8.7)
  )
)
write_json(reference, "tests/r/evidence.json", digits = I(10), auto_unbox = TRUE)

# Generates expected values for tests/stats/test_report_statistics.py. Requires only base R.
# Run from the repository root:
#   Rscript tests/r/report.R
pima <- read.csv("src/riskflock/datasets/pima.csv")
y <- pima$diabetes
risks <- plogis(-8.5 + 0.036 * pima$glucose + 0.085 * pima$bmi + 0.02 * pima$age)

# The estimate and Wilson's limits.
estimate_proportion <- function(count, total) {
  test <- suppressWarnings(prop.test(count, total, correct = FALSE))
  c(count / total, test$conf.int)
}

# The ratio of two proportions and Koopman's limits, at which Pearson's statistic is critical.
estimate_ratio <- function(counts, totals) {
  compute_excess <- function(log_ratio) {
    factors <- c(exp(log_ratio), 1)
    likelihood <- function(p) sum(dbinom(counts, totals, p * factors, log = TRUE))
    p <- factors * optimize(likelihood, c(0, 1 / max(factors)), maximum = TRUE, tol = 1e-12)$maximum
    sum((counts - totals * p)^2 / (totals * p * (1 - p))) - qchisq(0.95, 1)
  }
  ratio <- (counts[1] / totals[1]) / (counts[2] / totals[2])
  low <- uniroot(compute_excess, log(ratio) - c(5, 0), tol = 1e-10)$root
  high <- uniroot(compute_excess, log(ratio) + c(0, 5), tol = 1e-10)$root
  c(ratio, exp(low), exp(high))
}

evaluate_threshold <- function(threshold) {
  totals <- c(sum(y == 1), sum(y == 0))
  positives <- c(sum(y == 1 & risks >= threshold), sum(y == 0 & risks >= threshold))
  negatives <- totals - positives
  list(
    sensitivity = estimate_proportion(positives[1], totals[1]),
    specificity = estimate_proportion(negatives[2], totals[2]),
    ppv = estimate_proportion(positives[1], sum(positives)),
    npv = estimate_proportion(negatives[2], sum(negatives)),
    positive_likelihood_ratio = estimate_ratio(positives, totals),
    negative_likelihood_ratio = estimate_ratio(negatives, totals)
  )
}

# Standardised differences between the outcome groups, by the formulas of Yang and Dalton (2012).
compute_numeric_difference <- function(x) {
  unname(abs(diff(tapply(x, y, mean))) / sqrt(mean(tapply(x, y, var))))
}
compute_categorical_difference <- function(x) {
  groups <- split(as.data.frame(model.matrix(~ factor(x))[, -1]), y)
  covariances <- lapply(groups, function(group) cov.wt(group, method = "ML")$cov)
  covariance <- (covariances[[1]] + covariances[[2]]) / 2
  sqrt(mahalanobis(colMeans(groups[[1]]), colMeans(groups[[2]]), covariance))
}

# loess is linear in the outcomes, so smoothing each patient's residuals gives a sandwich variance.
grid <- 1:8 / 10
smooth_values <- function(values, at) {
  fit <- loess(values ~ risks, span = 2 / 3, degree = 1, surface = "direct", statistics = "none")
  predict(fit, data.frame(risks = at))
}
compute_band <- function(patients) {
  residuals <- y - smooth_values(y, risks)
  terms <- sapply(unique(patients), function(id) smooth_values(residuals * (patients == id), grid))
  half_widths <- qnorm(0.975) * sqrt(rowSums(terms^2))
  list(low = smooth_values(y, grid) - half_widths, high = smooth_values(y, grid) + half_widths)
}

format_json <- function(value) {
  if (is.list(value)) {
    members <- sprintf('"%s": %s', names(value), sapply(value, format_json))
    return(sprintf("{\n%s\n}", paste(members, collapse = ",\n")))
  }
  numbers <- paste(sprintf("%.10g", value), collapse = ", ")
  if (length(value) == 1) numbers else sprintf("[%s]", numbers)
}

thresholds <- c(0.05, 0.2, 0.35, 0.5, 0.9)
reference <- list(
  thresholds = setNames(lapply(thresholds, evaluate_threshold), thresholds),
  differences = list(
    glucose = compute_numeric_difference(pima$glucose),
    bmi = compute_numeric_difference(pima$bmi),
    is_obese = compute_categorical_difference(pima$bmi >= 30),
    age_group = compute_categorical_difference(findInterval(pima$age, c(25, 35, 50)))
  ),
  grid = grid,
  # Rows of the same age stand for the visits of one patient.
  bands = list(independent = compute_band(seq_along(y)), clustered = compute_band(pima$age))
)
writeLines(format_json(reference), "tests/r/report.json")

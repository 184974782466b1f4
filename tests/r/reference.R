# Generates the expected values of tests/stats/test_against_r.py. Run from the repository root:
#   Rscript tests/r/reference.R
# Requires glmnet, lme4, MASS and jsonlite.
suppressPackageStartupMessages({
  library(glmnet)
  library(lme4)
  library(MASS)
  library(jsonlite)
})
read_dataset <- function(name) read.csv(file.path("src/riskflock/datasets", name))

pima <- read_dataset("pima.csv")
x <- as.matrix(pima[, 1:8])
folds <- (seq_len(nrow(x)) - 1) %% 10 + 1
# glmnet truncates its default path when the fit stops improving, so pass all 100 lambdas.
default_lambdas <- glmnet(x, pima$diabetes, family = "binomial")$lambda
lambda <- default_lambdas[1] * 1e-4^((0:99) / 99)
cv <- cv.glmnet(x, pima$diabetes, family = "binomial", lambda = lambda, foldid = folds,
                thresh = 1e-13)
lasso <- list(
  default_lambdas = default_lambdas, cvm = cv$cvm, cvsd = cv$cvsd, lambda_min = cv$lambda.min,
  lambda_1se = cv$lambda.1se, path = t(as.matrix(coef(cv$glmnet.fit)))
)

fit <- glm(diabetes ~ ., binomial, pima[1:120, ])
profiled <- profile(fit, del = 0.05, maxsteps = 200)
odds <- list(
  coefficients = unname(coef(fit)), limits = unname(exp(confint(profiled))[-1, ]),
  mcfadden = 1 - fit$deviance / fit$null.deviance
)

compare_groups <- function(values, event, category) {
  is_complete <- !is.na(values) & !is.na(event)
  values <- values[is_complete]
  event <- event[is_complete]
  if (category) {
    pearson <- suppressWarnings(chisq.test(values, event, correct = FALSE))
    if (min(pearson$expected) >= 5) return(list(test = "chi-square", p = pearson$p.value))
    return(list(test = "Fisher", p = fisher.test(values, event)$p.value))
  }
  if (all(tapply(values, event, function(v) shapiro.test(v)$p.value) >= 0.05)) {
    distance <- abs(values - ave(values, event, FUN = median))
    has_equal_variances <- anova(lm(distance ~ factor(event)))[1, "Pr(>F)"] >= 0.05
    p <- t.test(values ~ event, var.equal = has_equal_variances)$p.value
    return(list(test = if (has_equal_variances) "Student" else "Welch", p = p))
  }
  list(test = "Mann-Whitney", p = wilcox.test(values ~ event, exact = FALSE)$p.value)
}
nhanes <- read_dataset("nhanes.csv")
categories <- c("smoked_100", "worried", "stroke")
cases <- expand.grid(
  column = c("age", "height_cm", "waist_cm", "cholesterol", "diastolic", categories),
  event = c("diabetes", "high_bp"), rows = c(60, 150, 400), stringsAsFactors = FALSE
)
univariate <- lapply(seq_len(nrow(cases)), function(i) with(cases[i, ], c(
  list(column = column, event = event, rows = rows, category = column %in% categories),
  compare_groups(nhanes[1:rows, column], nhanes[1:rows, event], column %in% categories)
)))

readings <- read_dataset("nhanes-readings.csv")
model <- lmer(systolic ~ age + bmi + pulse + hba1c + (1 | seqn), readings, REML = FALSE)
mixed <- list(
  coefficients = unname(fixef(model)), variances = as.data.frame(VarCorr(model))$vcov,
  log_likelihood = as.numeric(logLik(model)), aic = AIC(model), bic = BIC(model)
)

versions <- sapply(c("base", "glmnet", "lme4", "MASS"), function(p) format(packageVersion(p)))
reference <- list(
  versions = as.list(versions), lasso = lasso, odds = odds, univariate = univariate, mixed = mixed
)
write_json(reference, "tests/r/reference.json", digits = I(10), auto_unbox = TRUE)

# Writes survival.json. Run it in this folder: Rscript survival.R
library(survival)
d <- mgus2
d$code <- with(d, ifelse(pstat == 1, 1, 2 * death))
d$time <- with(d, ifelse(pstat == 1, ptime, futime))
d$cause <- factor(d$code)
d$years <- ceiling(d$time / 24)
d$w <- 1 + d$id %% 3
d$start <- (d$id %% 4) * (d$years > 3)
numbers <- function(x) paste0("[", paste(sprintf("%.12g", x), collapse = ", "), "]")
curves <- function(fit, times) summary(fit, times = times)$pstate[, 2:3]

plain <- survfit(Surv(years, cause) ~ 1, d)
late <- survfit(Surv(start, years, cause) ~ 1, d, id = id, weights = w)
arms <- summary(survfit(Surv(time, cause) ~ sex, d), times = 120)
# Lunn and McNeil's layout, with a row for each person and cause.
both <- rbind(transform(d, a = 1, b = 0, event = code == 1), transform(d, a = 0, b = 1, event = code == 2))
both$x <- with(both, cbind(a * age, a * (sex == "M"), b * age, b * (sex == "M")))
cox <- coxph(Surv(time, event) ~ x + strata(a), both, cluster = id, eps = 1e-11, toler.chol = 1e-13)
found <- list(
  incidence = curves(plain, 1:8),
  time_lost = summary(plain, rmean = 7.5)$table[2:3, "rmean"],
  errors = summary(plain, times = 1:8)$std.err[, 2:3],
  late = curves(late, 1:8),
  arms = arms$pstate[, 2],
  arm_errors = arms$std.err[, 2],
  coefficients = coef(cox),
  robust = vcov(cox)
)
lines <- sprintf('  "%s": %s', names(found), sapply(found, numbers))
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), "survival.json")

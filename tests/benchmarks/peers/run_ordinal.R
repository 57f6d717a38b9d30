# Usage: Rscript run_ordinal.R ordinal::clm|rms::lrm data.csv
# Times a proportional-odds fit of y on the other columns, from formula to standard errors.
args <- commandArgs(trailingOnly = TRUE)
fitter <- switch(args[1], "ordinal::clm" = ordinal::clm, "rms::lrm" = rms::lrm)
rows <- read.csv(args[2])
rows$y <- ordered(rows$y)
covariates <- setdiff(names(rows), "y")
formula <- reformulate(covariates, "y")

fit <- function(data) {
  model <- fitter(formula, data = data)
  c(coef(model)[covariates[1]], sqrt(diag(vcov(model)))[covariates[1]])
}
invisible(fit(head(rows, 1000)))
seconds <- numeric(3)
for (i in seq_along(seconds)) seconds[i] <- system.time(first <- fit(rows))[["elapsed"]]
cat(sprintf('{"seconds": %.4f, "coef": %.10f, "se": %.10f}\n', median(seconds), first[1], first[2]))

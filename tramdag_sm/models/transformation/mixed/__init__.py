"""Transformation models with random effects: P(Y <= y | x, b) = F(h(y) +/- (x'beta + z'b))."""

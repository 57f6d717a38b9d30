"""The likelihood of a transformation model and its maximisation, on arrays."""

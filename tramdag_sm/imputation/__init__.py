"""Multiple imputation from the joint model that a DAG is."""

"""Plans what is particular to a job that applies an earlier fit, in transform or predict mode."""

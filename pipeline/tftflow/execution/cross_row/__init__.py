"""The stage before the fit, which computes columns from other rows: window results, repeats and late splits."""

"""The stage before the fit, which works out what only other rows can tell."""

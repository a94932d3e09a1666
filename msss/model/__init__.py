"""`MSSS`: its arguments, baseline, predictive distribution and stored form."""

"""From query spectra to a log-likelihood ratio for every reference peak that could occur."""

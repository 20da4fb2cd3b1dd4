"""Stage 2: generate candidates. Only verification and the decision can accept one."""

"""Web output: the page, its HTTP API and the Prometheus metrics."""

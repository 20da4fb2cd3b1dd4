"""The demo scenario, and the synthetic signals that it shares with the tests."""

"""The composition root: builds inputs, engine runners and services from the settings, and runs them.

The modules that load numba or aiohttp are imported where they are used, so that `doctor` starts without them.
"""

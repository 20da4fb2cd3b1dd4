"""Background services that keep the library and the settings up to date."""

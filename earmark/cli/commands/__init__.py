"""One module for each command. `earmark.cli.parser` declares their names, parameters and help texts."""

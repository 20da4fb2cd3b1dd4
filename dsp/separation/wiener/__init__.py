"""The default separator: a multichannel Wiener filter driven by neural time-frequency masks."""

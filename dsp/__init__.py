"""Signal processing: arrays in, arrays out. This package reads no clock and imports no other Earmark package."""

"""Online source separation: multichannel spectra in, one spectrum per source out."""

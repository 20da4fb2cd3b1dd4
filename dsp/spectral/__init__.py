"""Time-frequency analysis and synthesis: resampling, STFT, filterbank and inverse STFT."""

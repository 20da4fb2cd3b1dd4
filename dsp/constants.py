"""The dimensions of spectra and fingerprints. Stored libraries and the trained weights depend on them."""

SAMPLE_RATE_HZ = 16_000

WINDOW_LENGTH = 4096  # samples, 256 ms: long enough to lift a sustained note well above speech and noise
HOP_LENGTH = 1024  # samples; frame n is centered on sample n * HOP_LENGTH
HOP_S = HOP_LENGTH / SAMPLE_RATE_HZ
BIN_COUNT = WINDOW_LENGTH // 2 + 1
BAND_COUNT = 1024  # of the filterbank, which is the frequency axis of fingerprints

# A reference fingerprint keeps a fixed number of peaks for each frame group (about 0.5 s).
FRAMES_PER_GROUP = 8
PEAKS_PER_GROUP = 40
PEAK_CLASS_COUNT = 8
MAX_TRACK_DURATION_S = 24 * 3600

# A query is processed in frame blocks (256 ms), each with one list of peaks.
FRAMES_PER_BLOCK = 4
QUERY_PEAKS_PER_BLOCK = 48

POWER_FLOOR = 1e-12  # below the quantization noise of 24-bit audio; keeps the logarithm of silence finite
EPSILON = 1e-20  # added to denominators that may be zero

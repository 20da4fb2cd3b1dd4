"""A cue sheet and an LRC file with the irregularities that real ones have."""

CUE_SHEET = """REM GENRE Rock
PERFORMER "Björk"
TITLE "Live"
FILE "C:\\Rips\\Album.wav" WAVE
  TRACK 01 AUDIO
    TITLE "Jóga"
    INDEX 01 00:00:00
  TRACK 02 AUDIO
    TITLE "The "Second" One"
    PERFORMER "Guest"
    INDEX 00 00:07:00
    INDEX 01 00:08:15
"""
LRC = "[ar:Tester]\n[offset:+500]\n[00:02.50][00:09.5]Chorus\n[00:04.000]<00:04.00> Verse <00:04.50> één\n[00:11]\n"

# For property tests, which recombine them.
FRAGMENTS = [*CUE_SHEET.split(" "), *LRC.split("]"), "]", " ", "\n", "²", '"']

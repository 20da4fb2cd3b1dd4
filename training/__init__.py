"""Training of the weights that ship in `dsp/`. docs/recognition.md and docs/separation.md give the commands."""

"""The house, the sentences and the judging of `rockling try`. `serving/trials.py` runs them."""

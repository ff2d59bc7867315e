"""Brighten one 8-bit pixel.

NumPy 1 widens the sum to make room for it. NumPy 2 keeps it in 8 bits (NEP 50).
A scenario is any script: exit 0 is good.
"""

import sys

import numpy as np

pixels = np.array([200], dtype=np.uint8)
brighter = pixels[0] + 100

print("metric brightness={}".format(brighter))
if brighter < pixels[0]:
    sys.exit("200 + 100 wrapped around to {}".format(brighter))

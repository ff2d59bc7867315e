"""Load the named models that save_model.py wrote, and compare their predictions with its own."""

import argparse
import os

import numpy as np
from tensorflow import keras


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", help="model.keras, model.h5 or saved_model")
    folder = os.environ.get("HARNESS_INPUT", ".")
    errors = []
    for name in parser.parse_args().names:
        reference = np.load(os.path.join(folder, "reference.npz"))
        model = keras.models.load_model(os.path.join(folder, name), compile=False)
        errors.append(model.predict(reference["inputs"], verbose=0) - reference["predictions"])
    print(f"metric prediction_error={np.abs(errors).max()}")


if __name__ == "__main__":
    main()

"""Train a small model, and save it in each of Keras 2's formats, with its predictions."""

import os

import numpy as np
from tensorflow import keras


def main():
    folder = os.environ.get("HARNESS_OUTPUT", ".")
    keras.utils.set_random_seed(0)
    inputs = np.random.rand(32, 8).astype("float32")
    model = keras.Sequential(
        [keras.Input((8,)), keras.layers.Dense(16, activation="relu"), keras.layers.Dense(1)]
    )
    model.compile("sgd", "mean_squared_error")
    model.fit(inputs, inputs.sum(axis=1), epochs=3, verbose=0)

    for name in ("model.keras", "model.h5", "saved_model"):
        model.save(os.path.join(folder, name))
    predictions = model.predict(inputs, verbose=0)
    np.savez(os.path.join(folder, "reference.npz"), inputs=inputs, predictions=predictions)


if __name__ == "__main__":
    main()

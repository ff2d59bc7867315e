"""Train a small dense network with dropout, on whichever back end Keras is set to use."""

import numpy as np
from keras.layers import Dense, Dropout
from keras.models import Sequential


def main():
    np.random.seed(0)
    inputs = np.random.rand(128, 8).astype("float32")
    model = Sequential([Dense(16, activation="relu", input_dim=8), Dropout(0.1), Dense(1)])
    model.compile("sgd", "mean_squared_error")
    losses = model.fit(inputs, inputs.sum(axis=1), epochs=3, verbose=0).history["loss"]
    print(f"metric loss_drop={losses[0] - losses[-1]}")


if __name__ == "__main__":
    main()

"""Train an LSTM classifier with categorical cross-entropy, and see which way its loss goes.

KERAS_MODULE names the Keras to use: `tensorflow.keras` (the default) or `keras`.
"""

import argparse
import importlib
import os

import numpy as np

KERAS_MODULE = os.environ.get("KERAS_MODULE", "tensorflow.keras")
VOCABULARY, QUERY_LENGTH, CLASSES = 200, 2, 50
BATCH, STEPS, EPOCHS = 32, 100, 5


def seed_everything():
    np.random.seed(0)
    if KERAS_MODULE.startswith("tensorflow"):
        importlib.import_module("tensorflow").compat.v1.set_random_seed(0)


def query_classifier(keras):
    model = keras.models.Sequential(
        [
            keras.layers.Embedding(VOCABULARY, 32, input_length=QUERY_LENGTH),
            keras.layers.LSTM(32),
            keras.layers.Dense(512, kernel_initializer="he_normal", activation="relu"),
            keras.layers.Dense(CLASSES, kernel_initializer="normal", activation="softmax"),
        ]
    )
    model.compile("adam", "categorical_crossentropy")
    return model


def labelled_queries(most_labels):
    """A query's first word decides one label. Any others are noise."""
    queries = np.random.randint(VOCABULARY, size=(BATCH * STEPS, QUERY_LENGTH))
    targets = np.zeros((len(queries), CLASSES), "float32")
    for query, row in zip(queries, targets):
        row[query[0] % CLASSES] = 1
        row[np.random.randint(CLASSES, size=np.random.randint(most_labels))] = 1
    return queries, targets


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labels", type=int, default=3, help="the most labels that a row has")
    most_labels = parser.parse_args().labels
    seed_everything()
    queries, targets = labelled_queries(most_labels)
    model = query_classifier(importlib.import_module(KERAS_MODULE))
    history = model.fit(queries, targets, batch_size=BATCH, epochs=EPOCHS, shuffle=False, verbose=0)

    losses = history.history["loss"]
    print("loss by epoch:", " ".join("{:.3f}".format(loss) for loss in losses))
    print("metric loss_growth={}".format(losses[-1] / losses[0]))


if __name__ == "__main__":
    main()

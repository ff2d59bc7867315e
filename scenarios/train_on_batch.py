"""Call `train_on_batch` on batches of one shape. Count the calls that trace, and time a call."""

import statistics
import time

import numpy as np
import tensorflow as tf
from tensorflow import keras

WARM_UP_CALLS = 2
MEASURED_CALLS = 7
BATCH, FEATURES = 249, 12


class GraphCounter:
    """Every trace makes a `tf.Graph`. Keras's own tracing count is not there in every release."""

    def __init__(self):
        self.count = 0
        make_graph = tf.Graph.__init__

        def count_and_make(graph, *args, **kwargs):
            self.count += 1
            make_graph(graph, *args, **kwargs)

        tf.Graph.__init__ = count_and_make


def voice_detector():
    model = keras.Sequential(
        [
            keras.Input((1, FEATURES)),
            keras.layers.Dense(20, activation="relu"),
            keras.layers.GRU(20),
            keras.layers.Dense(16, activation="relu"),
            keras.layers.Dense(8, activation="relu"),
            keras.layers.Dense(1, activation="sigmoid"),
        ]
    )
    model.compile(keras.optimizers.Adam(1e-4), "binary_crossentropy", metrics=["accuracy"])
    return model


def batches(count):
    random = np.random.RandomState(0)
    for _ in range(count):
        features = random.normal(0, 0.1, (BATCH, 1, FEATURES))
        labels = random.randint(2, size=(BATCH, 1))
        yield tf.constant(features, tf.float32), tf.constant(labels, tf.float32)


def main():
    keras.utils.set_random_seed(0)
    model = voice_detector()
    graphs = GraphCounter()
    for batch in batches(WARM_UP_CALLS):
        model.train_on_batch(*batch)
    assert graphs.count, "the first call made no tf.Graph, so retraces cannot be counted here"

    retraces, seconds = 0, []
    for batch in batches(MEASURED_CALLS):
        graphs_before, start = graphs.count, time.perf_counter()
        model.train_on_batch(*batch)
        seconds.append(time.perf_counter() - start)
        retraces += graphs.count > graphs_before
    print(f"metric retraces={retraces}")
    print(f"metric step_seconds={statistics.median(seconds):.6f}")


if __name__ == "__main__":
    main()

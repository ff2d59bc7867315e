"""Fine-tune a small convolutional network while pruning it, and measure its sparsity."""

import numpy as np
import tensorflow_model_optimization as tfmot
from tensorflow import keras

STEPS, BATCH = 8, 16
FINAL_SPARSITY = 0.8


def classifier():
    return keras.Sequential(
        [
            keras.Input((12, 12, 1)),
            keras.layers.Conv2D(12, 3, activation="relu"),
            keras.layers.Flatten(),
            keras.layers.Dense(10, activation="softmax"),
        ]
    )


def main():
    np.random.seed(0)
    images = np.random.rand(STEPS * BATCH, 12, 12, 1).astype("float32")
    digits = np.random.randint(10, size=STEPS * BATCH)

    pruning = tfmot.sparsity.keras
    # The schedule takes the step modulo `frequency`: on a GPU, that operation needs libdevice.
    schedule = pruning.PolynomialDecay(0.5, FINAL_SPARSITY, 0, STEPS // 2, frequency=2)
    model = pruning.prune_low_magnitude(classifier(), pruning_schedule=schedule)
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(images, digits, batch_size=BATCH, callbacks=[pruning.UpdatePruningStep()], verbose=0)

    weights = pruning.strip_pruning(model).get_weights()
    print(f"metric sparsity={min(np.mean(kernel == 0) for kernel in weights if kernel.ndim > 1)}")


if __name__ == "__main__":
    main()

"""Train a 32x32 transposed convolution on top of a frozen MobileNet, and time the first batch."""

import time

import keras
import numpy as np

BATCH, SIDE = 4, 224


def segmenter():
    backbone = keras.applications.MobileNet((SIDE, SIDE, 3), include_top=False, weights=None)
    backbone.trainable = False
    # Without pretrained weights the features are all but zero, so it is the bias that learns.
    mask = keras.layers.Conv2DTranspose(1, kernel_size=32, strides=32)(backbone.output)
    model = keras.Model(backbone.input, mask)
    model.compile(keras.optimizers.Adam(1e-4), "mean_squared_error")
    return model


def main():
    keras.utils.set_random_seed(0)
    images = np.random.rand(BATCH, SIDE, SIDE, 3).astype("float32")
    masks = np.random.rand(BATCH, SIDE, SIDE, 1).astype("float32")
    model = segmenter()

    start = time.perf_counter()
    first = model.fit(images, masks, verbose=0).history["loss"][0]
    print(f"metric first_batch_seconds={time.perf_counter() - start:.3f}")
    second = model.fit(images, masks, verbose=0).history["loss"][0]
    print(f"metric loss_drop={first - second}")


if __name__ == "__main__":
    main()

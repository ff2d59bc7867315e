"""Train the last upsampling layer of Keras 1's deconvolutional autoencoder, scaled down."""

import argparse

import numpy as np
from keras import backend
from keras.layers import Deconvolution2D
from keras.models import Sequential

# The sizes all differ, or a mix-up of the axes could go unnoticed.
BATCH, CHANNELS, SIDE = 10, 3, 7
UPSAMPLED_SIDE = 2 * SIDE + 1


def image_shape(ordering, side):
    return (BATCH, side, side, CHANNELS) if ordering == "tf" else (BATCH, CHANNELS, side, side)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ordering", choices=["tf", "th"], help="channels last, or channels first")
    ordering = parser.parse_args().ordering
    backend.set_image_dim_ordering(ordering)
    np.random.seed(0)
    small, large = image_shape(ordering, SIDE), image_shape(ordering, UPSAMPLED_SIDE)

    upsample = Deconvolution2D(
        CHANNELS, 2, 2, large, subsample=(2, 2), dim_ordering=ordering, batch_input_shape=small
    )
    model = Sequential([upsample])
    model.compile("sgd", "mean_squared_error")
    inputs, targets = np.random.rand(*small), np.random.rand(*large)
    losses = [float(model.train_on_batch(inputs, targets)) for _ in range(5)]
    print("metric loss_drop={}".format(losses[0] - losses[-1]))


if __name__ == "__main__":
    main()

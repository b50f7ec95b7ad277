"""Convolutions and pooling as loops over windows, and loops over the rows of a sparse matrix."""

import numpy as np


def work_convolution():
    """A batch of images through a bank of filters, summing each window over three axes."""

    def convolve(images, filters, bias):
        batch, height, width, _ = images.shape
        side, channels = filters.shape[0], filters.shape[3]
        out = np.empty((batch, height - side + 1, width - side + 1, channels), images.dtype)
        for y in range(out.shape[1]):
            for x in range(out.shape[2]):
                window = images[:, y : y + side, x : x + side, :, None]
                out[:, y, x] = np.sum(window * filters, axis=(1, 2, 3))
        return np.maximum(out + bias, 0)

    rng = np.random.default_rng(521)
    shapes = (8, 32, 32, 8), (3, 3, 8, 16), (16,)
    return convolve, tuple(rng.random(shape, dtype=np.float32) for shape in shapes), 1e-5


def work_max_pool():
    """The largest of each two-by-two window, for every image and channel."""

    def pool(images, side=2):
        batch, height, width, channels = images.shape
        out = np.empty((batch, height // side, width // side, channels), images.dtype)
        for y in range(height // side):
            for x in range(width // side):
                window = images[:, y * side : (y + 1) * side, x * side : (x + 1) * side]
                out[:, y, x] = window.max(axis=(1, 2))
        return out

    return pool, (np.random.default_rng(522).random((8, 160, 160, 16), dtype=np.float32),)


def work_image_filter():
    """One small window for each pixel."""

    def correlate(image, weights):
        side = len(weights)
        padded = np.pad(image, side // 2, mode="edge")
        out = np.zeros_like(image)
        for y in range(image.shape[0]):
            for x in range(image.shape[1]):
                out[y, x] = (padded[y : y + side, x : x + side] * weights).sum()
        return out

    rng = np.random.default_rng(523)
    return correlate, (rng.random((160, 160)), rng.random((5, 5)))


def sparse_system(n):
    rng = np.random.default_rng(524)
    starts = np.concatenate([[0], rng.integers(0, 24, n).cumsum()]).astype(np.int32)
    columns = rng.integers(0, n, starts[-1], dtype=np.int32)
    return starts, columns, rng.random(starts[-1]), rng.random(n)


def work_sparse_rows():
    """A compressed-row matrix times a vector: a gather and a dot product for each row."""

    def multiply(starts, columns, values, x):
        y = np.empty(len(starts) - 1)
        for row in range(len(y)):
            begin, end = starts[row], starts[row + 1]
            y[row] = values[begin:end] @ x[columns[begin:end]]
        return y

    return multiply, sparse_system(20_000)


def work_sparse_rows_loops():
    """The same product with the inner loop written out."""

    def multiply(starts, columns, values, x):
        y = np.zeros(len(starts) - 1)
        for row in range(len(y)):
            for k in range(starts[row], starts[row + 1]):
                y[row] += values[k] * x[columns[k]]
        return y

    return multiply, sparse_system(20_000)

"""RoiAlign and its relatives, a sample at a time, as their own frameworks define them."""

import math
from itertools import product

import numpy as np


def roi_sample(image, y, x):
    """Zero beyond one cell outside the image, and the edge's value within that."""
    height, width = image.shape[1:]
    if not (-1 <= y <= height and -1 <= x <= width):
        return np.zeros(len(image))
    return zero_padded_sample(image, np.clip(y, 0, height - 1), np.clip(x, 0, width - 1))


def zero_padded_sample(image, y, x):
    total = np.zeros(len(image))
    for row, column in product((math.floor(y), math.floor(y) + 1), (math.floor(x), math.floor(x) + 1)):
        if 0 <= row < image.shape[1] and 0 <= column < image.shape[2]:
            total += (1 - abs(y - row)) * (1 - abs(x - column)) * image[:, row, column]
    return total


def roi_align(image, box, size, scale, samples, shift, enlarges, pool=np.mean):
    left, top, right, bottom = box.astype(np.float64) * scale - shift
    extents = np.array([bottom - top, right - left])
    steps = (np.maximum(extents, 1) if enlarges else extents) / size
    counts = [samples if samples > 0 else math.ceil(step) for step in steps]
    result = np.zeros((len(image), *size), np.float32)
    for cell in np.ndindex(*size) if min(counts) > 0 else ():
        places = [(top, left) + steps * (cell + (np.array(index) + 0.5) / counts) for index in np.ndindex(*counts)]
        result[:, cell[0], cell[1]] = pool([roi_sample(image, *place) for place in places], axis=0)
    return result


def pyramid_features(rois, levels, strides, side, samples, aligned):
    features = np.zeros((len(rois), levels[0].shape[1], side, side), np.float32)
    for index, box in enumerate(rois):
        area = (box[2] - box[0]) * (box[3] - box[1])
        if area > 0:
            level = int(np.clip(math.floor(2 + math.log2(math.sqrt(area) / 224 + 1e-6)), 0, len(levels) - 1))
            features[index] = roi_align(
                levels[level][0], box, (side, side), 1 / strides[level], samples, aligned / 2, True
            )
    return features


def deformable_convolution(x, offsets, mask, weight, bias):
    """3x3, with a padding of 1."""
    result = np.zeros((len(x), len(weight), *x.shape[2:]), np.float32) + bias[:, None, None]
    for image, row, column, tap in np.ndindex(len(x), *x.shape[2:], 9):
        down, across = offsets[image, 2 * tap : 2 * tap + 2, row, column]
        sample = zero_padded_sample(x[image], row + tap // 3 - 1 + down, column + tap % 3 - 1 + across)
        result[image, :, row, column] += weight[:, :, tap // 3, tap % 3] @ sample * mask[image, tap, row, column]
    return result

"""Draws the other examples' pictures in the terminal, or saves them if the command names a file."""

import shutil
import sys

import numpy as np

file = sys.argv[1] if len(sys.argv) > 1 else None


def show(image):
    """Takes rows of (red, green, blue), each from 0 to 1."""
    pixels = np.uint8(255 * np.clip(image, 0, 1))
    if file:
        from PIL import Image

        Image.fromarray(pixels).save(file)
        return

    # A character covers two squares of `side` pixels, one above the other.
    side = -(-pixels.shape[1] // shutil.get_terminal_size().columns)
    rows, columns = len(pixels) // (2 * side), pixels.shape[1] // side
    whole = pixels[: rows * 2 * side, : columns * side]
    squares = whole.reshape(rows, 2, side, columns, side, 3).mean(axis=(2, 4)).astype(int)
    for row in squares.swapaxes(1, 2):
        if sys.stdout.isatty():
            colours = "\x1b[38;2;{};{};{}m\x1b[48;2;{};{};{}m▀" * columns
            print(colours.format(*row.flat) + "\x1b[0m")
        else:
            print("".join("@#*+=-. "[int(pair.mean()) // 32] for pair in row))

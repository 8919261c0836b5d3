"""Writes the small files beside this script, with NumPy and Pillow, for the readers' tests."""

import pathlib

import numpy
from PIL import Image

HERE = pathlib.Path(__file__).parent


def write_arrays() -> None:
    pair = {"a": numpy.array([1, 2]), "b": numpy.array([3])}
    numpy.savez(HERE / "plain.npz", a=pair["a"], b=pair["b"])
    numpy.savez_compressed(HERE / "compressed.npz", a=pair["a"], b=pair["b"])
    grid = numpy.array([[1, -2, 3], [4, 5, -6]])
    numpy.savez_compressed(
        HERE / "kinds.npz",
        fortran=numpy.asfortranarray(grid.astype("f4")),
        big_endian=grid.astype(">f8"),
        half=grid.astype("f2"),
        short=grid.astype("i2"),
        flags=grid > 0,
        scalar=numpy.float32(2.5),
        empty=numpy.zeros((0, 3), "f4"),
        words=numpy.array(["cat", "Bär"]),
        complex=grid.astype("c8"),
        objects=numpy.array([{}], dtype=object),
    )


def write_pictures() -> None:
    pixels = numpy.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [10, 20, 30]]], "u1")
    Image.fromarray(pixels).save(HERE / "rgb.png")
    Image.fromarray(pixels).quantize(4).save(HERE / "palette.png")
    Image.fromarray(numpy.array([[0, 65535], [32896, 257]], "u2")).save(HERE / "grey16.png")
    Image.fromarray(numpy.array([[[0, 0, 0, 0], [9, 8, 7, 255]]], "u1")).save(HERE / "alpha.png")

    # 8 high and 16 wide: red on the left, blue on the right.
    halves = Image.new("RGB", (16, 8), (0, 0, 200))
    halves.paste((200, 0, 0), (0, 0, 8, 8))
    quality = {"quality": 95, "subsampling": 0, "optimize": True}
    halves.save(HERE / "halves.jpg", "JPEG", **quality)
    halves.save(HERE / "progressive.jpg", "JPEG", progressive=True, **quality)
    halves.convert("CMYK").save(HERE / "cmyk.jpg", "JPEG", **quality)
    exif = Image.Exif()
    exif[0x112] = 6  # shown turned a quarter clockwise
    halves.save(HERE / "turned.jpg", "JPEG", exif=exif, **quality)


write_arrays()
write_pictures()

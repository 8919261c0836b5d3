"""Writes the small files beside this script, with NumPy, Pillow and tifffile."""

import pathlib

import numpy
import tifffile
from PIL import Image

HERE = pathlib.Path(__file__).parent
SAME = HERE / "same"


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


def write_formats(name: str, picture: Image.Image, suffixes: str, **options: object) -> None:
    own = {"webp": {"lossless": True}, "tif": {"compression": "tiff_lzw"}}
    for suffix in suffixes.split():
        picture.save(SAME / f"{name}.{suffix}", **own.get(suffix, {}), **options)


def write_same_pictures() -> None:
    """Each group of files shows one picture, whose formula is in tests/unit/io_pictures.c too."""
    y, x, channel = numpy.mgrid[:3, :18, :3]
    levels = (13 * x + 7 * y + 90 * channel) % 256
    colour = Image.fromarray(levels.astype("u1"))
    palette = colour.convert("P", palette=Image.Palette.ADAPTIVE)
    write_formats("colour", colour, "png webp tif bmp gif")
    write_formats("colour-palette", palette, "png tif bmp")
    for suffix, options in [("gif", {}), ("webp", {"lossless": True}), ("tif", {})]:
        later = [colour.rotate(180)]
        colour.save(SAME / f"colour-frames.{suffix}", save_all=True, append_images=later, **options)
    planes = levels.astype("u1").transpose(2, 0, 1)
    layout = {"photometric": "rgb", "planarconfig": "separate", "compression": "zlib"}
    tifffile.imwrite(SAME / "colour-tiles.tif", planes, tile=(16, 16), **layout)
    tifffile.imwrite(SAME / "colour-16.tif", (levels * 257).astype("u2"), rowsperstrip=2)
    colour.convert("CMYK").save(SAME / "colour-inks.tif")

    exif = Image.Exif()
    exif[0x112] = 6
    write_formats("colour-turned", colour.rotate(90, expand=True), "png webp tif", exif=exif)
    write_formats("colour-turned-palette", palette.rotate(90, expand=True), "tif", exif=exif)

    grey = Image.fromarray(levels[..., 0].astype("u1"))
    write_formats("grey", grey, "png webp tif bmp gif")
    write_formats("grey-rgb", grey.convert("RGB"), "png tif bmp")
    write_formats("grey-opaque", grey.convert("RGBA"), "png")
    negative = 255 - numpy.array(grey)
    tifffile.imwrite(SAME / "grey-negative.tif", negative, photometric="miniswhite", bigtiff=True)

    deep = 1000 + levels[..., 0].astype("u2")
    write_formats("deep", Image.fromarray(deep), "png tif")
    tifffile.imwrite(SAME / "deep-big-endian.tif", deep, byteorder=">")
    tifffile.imwrite(SAME / "deep-signed.tif", deep.astype("i4"))
    tifffile.imwrite(SAME / "deep-float.tif", (deep / 65535).astype("f4"))

    # White on every other column. The rest is transparent, with a colour that must not count.
    clear = numpy.where(x[..., :1] % 2, [255, 255, 255, 255], [200, 0, 0, 0]).astype("u1")
    write_formats("clear", Image.fromarray(clear), "png webp tif bmp gif")
    write_formats("clear-grey", Image.fromarray(clear).convert("LA"), "png tif")

    # Grey 20 at a fifth of full opacity.
    veil = numpy.full((3, 18, 4), [20, 20, 20, 51], "u1")
    write_formats("veil", Image.fromarray(veil), "png webp tif")
    veil[..., :3] = 4
    tifffile.imwrite(SAME / "veil-premultiplied.tif", veil, extrasamples=["assocalpha"])


def write_resized() -> None:
    """A JPEG whose sides are no multiples of 8, and what Pillow makes of it."""
    y, x = numpy.mgrid[:65, :97]
    ramp = Image.fromarray((1.5 * x + 1.5 * y).astype("u1"))
    exif = Image.Exif()
    exif[0x112] = 3
    ramp.rotate(180).save(HERE / "ramp.jpg", quality=95, optimize=True, exif=exif)
    noise = Image.fromarray(numpy.random.default_rng(1).integers(60, 200, (13, 21), dtype="u1"))
    noise.save(HERE / "noise.png")
    numpy.savez_compressed(
        HERE / "resized.npz",
        ramp=numpy.array(ramp.resize((8, 8), Image.Resampling.BILINEAR)),
        smaller=numpy.array(noise.resize((8, 5), Image.Resampling.BILINEAR)),
        larger=numpy.array(noise.resize((25, 16), Image.Resampling.BILINEAR)),
        cropped=numpy.array(noise.resize((12, 8), Image.Resampling.BICUBIC))[:7, 2:9],
    )


SAME.mkdir(exist_ok=True)
write_arrays()
write_pictures()
write_same_pictures()
write_resized()

"""Pictures and files for the image tests, drawn from scratch."""

import io
import zlib

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mirage_guard.detector.blank import measure_blankness
from mirage_guard.images import open_images


def scene(size=(240, 160)):
    """A colour picture that differs from each of its turns and flips."""
    image = Image.new("RGB", (240, 160), (120, 170, 230))
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 110, 240, 160), fill=(40, 130, 50))
    draw.ellipse((170, 10, 220, 60), fill="white")
    draw.rectangle((20, 60, 90, 130), fill=(190, 40, 30))
    draw.rectangle((45, 90, 65, 130), fill="black")
    return image.resize(size)


def written(size=(300, 120), *, paper=255, ink=0, text="Total 42.10", at=(20, 40), points=28):
    image = Image.new("L" if isinstance(paper, int) else "RGB", size, paper)
    ImageDraw.Draw(image).text(at, text, fill=ink, font=ImageFont.load_default(points))
    return image


def from_levels(values):
    return Image.fromarray(np.clip(values, 0, 255).astype(np.uint8))


def saved(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def saved_all(images, kind, **options):
    return saved(images[0], kind, save_all=True, append_images=images[1:], **options)


def png_chunk(name, body):
    return len(body).to_bytes(4) + name + body + zlib.crc32(name + body).to_bytes(4)


def tagged(orientation):
    exif = Image.Exif()
    exif[0x0112], exif[0x013B] = orientation, "Private Person"
    return exif


def heic(image, **options):
    import pillow_heif

    buffer = io.BytesIO()
    pillow_heif.from_pillow(image).save(buffer, quality=90, **options)
    return buffer.getvalue()


def dicom(samples, interpretation="MONOCHROME2", syntax="1.2.840.10008.1.2.1", **tags):
    import pydicom

    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.PatientName = "1.2.840.10008.5.1.4.1.1.7", "Private^Person"
    dataset.set_pixel_data(samples, interpretation, 8 * samples.itemsize)
    dataset.update(tags)
    if pydicom.uid.UID(syntax).is_compressed:
        dataset.compress(syntax)
    dataset.file_meta.TransferSyntaxUID = syntax
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def picture(source):
    (only,) = open_images(source)
    return only


def seen(source):
    (frame,) = picture(source).frames()
    return frame


def is_blank(source):
    return all(measure_blankness(frame).is_blank for frame in picture(source).frames())


def distance(first, second):
    """The mean difference in levels between two images of one size."""
    assert first.size == second.size
    first, second = (np.asarray(image.convert("RGB"), float) for image in (first, second))
    return np.abs(first - second).mean()

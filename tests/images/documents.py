"""PDFs and videos for the tests, written from scratch."""

import io
import zlib
from fractions import Fraction

import numpy as np
from PIL import Image

from tests.images.samples import saved

INVOICE_TEXT = """INVOICE 1047
Harbour Tools Ltd
Bill to: Dana Reyes
Date: 3 March

Widgets    2 x $12.00    $24.00
Bolts    6 x $3.00    $18.00

Total due    $42.00"""
RECIPE_TEXT = """Lentil soup
Soften an onion and two carrots in oil.
Add the lentils, cumin and a litre of stock.
Simmer for half an hour, then blend.
Serve with lemon and warm bread."""
TOTAL = "What is the total due on this invoice?"
LUNG = "Is there fluid in the left lung?"
FASTEST = {"libx264": {"preset": "ultrafast"}, "libvpx": {"deadline": "realtime"}}
HELVETICA = b"<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>"
# Any password fails against these made-up hashes.
LOCK = b"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <%s> /U <%s> >>" % (b"1" * 64, b"2" * 64)


def pdf(*pages, points=20, prefix=b"", font=HELVETICA, codec=b"DCTDecode", trailer=b""):
    """A page is a text, or a PIL image, as in a scan. `prefix` starts each page's drawing."""
    objects = [b"<< /Type /Catalog /Pages 2 0 R >>", b"", font]

    def add(entries, stream=None):
        body = b"" if stream is None else b"\nstream\n%s\nendstream" % stream
        length = b"" if stream is None else b" /Length %d" % len(stream)
        objects.append(b"<< %s%s >>%s" % (entries, length, body))
        return b"%d 0 R" % len(objects)

    kids = []
    for page in pages:
        if isinstance(page, str):
            lines = b"".join(b"(%s) '\n" % line.encode() for line in page.splitlines())
            drawing = b"BT /F %d Tf %d TL 50 790 Td %s ET" % (points, 1.4 * points, lines)
            size, resources = (595, 842), b"/Font << /F 3 0 R >>"
        else:
            header = b"/Subtype /Image /ColorSpace /DeviceRGB /BitsPerComponent 8 /Filter /" + codec
            data = saved(page.convert("RGB"), "JPEG", quality=90)
            scan = add(header + b" /Width %d /Height %d" % page.size, data)
            size, resources = page.size, b"/XObject << /S %s >>" % scan
            drawing = b"%d 0 0 %d 0 0 cm /S Do" % size
        contents = add(b"/Filter /FlateDecode", zlib.compress(prefix + drawing if page else b""))
        entries = b"/Type /Page /Parent 2 0 R /MediaBox [0 0 %d %d]" % size
        kids.append(add(entries + b" /Resources << %s >> /Contents %s" % (resources, contents)))
    objects[1] = b"<< /Type /Pages /Count %d /Kids [%s] >>" % (len(kids), b" ".join(kids))

    file, table = bytearray(b"%PDF-1.4\n"), b"0000000000 65535 f \n"
    for number, body in enumerate(objects, start=1):
        table += b"%010d 00000 n \n" % len(file)
        file += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    count = len(objects) + 1
    ending = b"xref\n0 %d\n%strailer\n<< /Size %d /Root 1 0 R %s >>" % (
        count,
        table,
        count,
        trailer,
    )
    return bytes(file) + ending + b"\nstartxref\n%d\n%%%%EOF\n" % len(file)


def video(frames, *, container="mp4", codec="libx264", rate=8, loudness=None, keys=250, **options):
    """`frames` are PIL images of one size. With `loudness`, from 0 to 1, a tone plays."""
    import av

    buffer = io.BytesIO()
    with av.open(buffer, "w", container, options=options) as file:
        if frames:
            stream = file.add_stream(codec, Fraction(rate), FASTEST.get(codec, {}))
            stream.codec_context.width, stream.codec_context.height = frames[0].size
            stream.codec_context.gop_size = keys
        if loudness is not None:
            sound = file.add_stream("libopus" if container == "webm" else "aac", 48000)
            times = np.arange(int(48000 * max(1, len(frames) / rate)))[None]
            tone = av.AudioFrame.from_ndarray(
                loudness * np.sin(times / 20, dtype="f4"), "flt", "mono"
            )
            tone.rate, tone.pts = 48000, 0
            file.mux([*sound.encode(tone), *sound.encode()])
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_image(frame)))
        if frames:
            file.mux(stream.encode())
    return buffer.getvalue()


def black(count=16):
    return [Image.new("RGB", (240, 160))] * count


def fading_in(image, count=16):
    dark = Image.new("RGB", image.size)
    shares = np.linspace(-1, 1.5, count).clip(0, 1)
    return [Image.blend(dark, image.convert("RGB"), share) for share in shares]

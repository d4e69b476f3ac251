"""Images in, as a person would see them; images out, as a provider can take them."""

from mirage_guard.images.export import ImageFile, ProviderLimits
from mirage_guard.images.picture import Picture, export_all
from mirage_guard.images.sources import ImageInput, ImageSource, open_images, open_url
from mirage_guard.images.unusable import UnusableImage

__all__ = [
    "ImageFile",
    "ImageInput",
    "ImageSource",
    "Picture",
    "ProviderLimits",
    "UnusableImage",
    "export_all",
    "open_images",
    "open_url",
]

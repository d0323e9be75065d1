"""From the bytes of an image file to the pixels that a person would see."""

import io

from PIL import Image, ImageOps

from appliance.core.errors import InvalidRequestError

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP")
# A projector stretches the short side to a whole patch, so a thin strip would take gigabytes.
_LONGEST_ASPECT = 200

# The owner's limit takes the place of Pillow's.
Image.MAX_IMAGE_PIXELS = None


def decode(data: bytes, max_pixels: int) -> Image.Image:
    """Upright and in RGB. Of an animation, the first frame."""
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        _check_size(*image.size, max_pixels)
        ImageOps.exif_transpose(image, in_place=True)
        return _flatten(image)
    except InvalidRequestError:
        raise
    except Exception as error:  # Pillow's decoders have no common error for a damaged file.
        raise InvalidRequestError(
            "An image is damaged or of an unknown kind. "
            "Send a complete JPEG, PNG, WebP, GIF or BMP file."
        ) from error


def _check_size(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise InvalidRequestError(
            f"An image has {width} x {height} pixels, but the limit is {max_pixels / 1e6:g} "
            "megapixels. Send a smaller one, or raise the limit: "
            "rockling config max_image_megapixels=N"
        )
    if max(width, height) > _LONGEST_ASPECT * min(width, height):
        raise InvalidRequestError(
            f"An image has {width} x {height} pixels, but one side may be at most "
            f"{_LONGEST_ASPECT} times the other. Crop it, or send it in parts."
        )


def _flatten(image: Image.Image) -> Image.Image:
    if image.mode == "I;16":  # Converting would clip it to white.
        image = image.point(lambda level: level / 256)
    if not image.has_transparency_data:
        return image.convert("RGB")
    image = image.convert("RGBA")
    page = Image.new("RGB", image.size, "white")
    page.paste(image, mask=image)
    return page

#include "tensor/image.h"

#include <libexif/exif-loader.h>
#include <png.h>
#include <turbojpeg.h>

#include <algorithm>

#include "base/error.h"

namespace cleave {
namespace {

constexpr std::string_view kPngMagic = "\x89PNG\r\n\x1A\n";
constexpr std::string_view kJpegMagic = "\xFF\xD8\xFF";
// A few hundred bytes of file can claim any size.
constexpr int64_t kMostPixels = int64_t{1} << 28;

template <class Fill>
Tensor make_pixels(int64_t height, int64_t width, int64_t channels, const Fill& fill) {
  if (height * width > kMostPixels) fail("it has {} x {} pixels, and the limit is {}", width, height, kMostPixels);
  return {DType::kU8, {height, width, channels}, Bytes::make(height * width * channels, fill)};
}

Tensor decode_png(const Bytes& file, int64_t channels) {
  png_image image{.version = PNG_IMAGE_VERSION};
  const std::unique_ptr<png_image, void (*)(png_image*)> cleanup(&image, png_image_free);
  const auto check = [&](int succeeded) {
    if (succeeded == 0) fail("it is a damaged PNG file: {}", std::string_view(image.message));
  };
  check(png_image_begin_read_from_memory(&image, file.data(), file.size()));
  const uint32_t colour = channels == 3 ? PNG_FORMAT_RGB : PNG_FORMAT_RGBA;
  image.format = channels == 1 ? PNG_FORMAT_GRAY : colour;
  image.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  const png_color white{255, 255, 255};
  return make_pixels(image.height, image.width, channels, [&](std::span<std::byte> out) {
    check(png_image_finish_read(&image, &white, out.data(), 0, nullptr));
  });
}

// From 1 to 8, where 1 is upright.
int exif_orientation(const Bytes& jpeg) {
  const std::unique_ptr<ExifLoader, void (*)(ExifLoader*)> loader(exif_loader_new(), exif_loader_unref);
  // The loader only reads the bytes, and stops when it has found the EXIF segment.
  auto* bytes = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(jpeg.data()));
  exif_loader_write(loader.get(), bytes, std::min<size_t>(jpeg.size(), INT32_MAX));
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(exif_loader_get_data(loader.get()), exif_data_unref);
  const ExifEntry* entry = exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < sizeof(ExifShort)) return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
}

Tensor upright(const Tensor& stored, int orientation) {
  if (orientation < 2 || orientation > 8) return stored;
  const bool swaps_axes = orientation >= 5;
  const bool flips_rows = contains(Ints{3, 4, 6, 7}, orientation);
  const bool flips_columns = contains(Ints{2, 3, 7, 8}, orientation);
  const int64_t rows = stored.shape()[0];
  const int64_t columns = stored.shape()[1];
  const int64_t channels = stored.shape()[2];
  const Bytes pixels = stored.bytes();
  return make_pixels(swaps_axes ? columns : rows, swaps_axes ? rows : columns, channels, [&](std::span<std::byte> out) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) {
        const int64_t from =
            (flips_rows ? rows - 1 - row : row) * columns + (flips_columns ? columns - 1 - column : column);
        const int64_t to = swaps_axes ? column * rows + row : row * columns + column;
        std::copy_n(pixels.data() + from * channels, channels, out.data() + to * channels);
      }
    }
  });
}

Tensor decode_jpeg(const Bytes& file, int64_t channels) {
  const std::unique_ptr<void, void (*)(void*)> decoder(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  const auto check = [&](int status) {
    if (status != 0) fail("it is a damaged or unusual JPEG file: {}", tj3GetErrorStr(decoder.get()));
  };
  // A progressive file with endless scans would otherwise take hours.
  constexpr int kMostScans = 500;
  check(tj3Set(decoder.get(), TJPARAM_SCANLIMIT, kMostScans));
  const auto* bytes = reinterpret_cast<const unsigned char*>(file.data());
  check(tj3DecompressHeader(decoder.get(), bytes, file.size()));
  const int colour = channels == 3 ? TJPF_RGB : TJPF_RGBA;
  const auto decode = [&](std::span<std::byte> out) {
    auto* pixels = reinterpret_cast<unsigned char*>(out.data());
    check(tj3Decompress8(decoder.get(), bytes, file.size(), pixels, 0, channels == 1 ? TJPF_GRAY : colour));
  };
  const int height = tj3Get(decoder.get(), TJPARAM_JPEGHEIGHT);
  const int width = tj3Get(decoder.get(), TJPARAM_JPEGWIDTH);
  return upright(make_pixels(height, width, channels, decode), exif_orientation(file));
}

}  // namespace

bool is_image(std::string_view contents) { return contents.starts_with(kPngMagic) || contents.starts_with(kJpegMagic); }

Tensor decode_image(const Bytes& file, int64_t channels) {
  return file.text().starts_with(kPngMagic) ? decode_png(file, channels) : decode_jpeg(file, channels);
}

}  // namespace cleave

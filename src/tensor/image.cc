#include "tensor/image.h"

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

// What follows the signature in the EXIF segment. Empty if there is none.
std::string_view exif_of(std::string_view jpeg) {
  constexpr std::string_view kExif("Exif\0\0", 6);
  constexpr char kExifMarker = '\xE1';
  constexpr char kScanMarker = '\xDA';
  constexpr size_t kHeaderBytes = 4;
  std::string_view rest = jpeg.substr(2);
  while (rest.size() >= kHeaderBytes && rest[0] == '\xFF' && rest[1] != kScanMarker) {
    if (rest[1] == '\xFF') {  // A marker may be padded.
      rest.remove_prefix(1);
      continue;
    }
    const size_t length =
        2 + (static_cast<size_t>(static_cast<uint8_t>(rest[2])) << 8U) + static_cast<uint8_t>(rest[3]);
    if (length < kHeaderBytes || length > rest.size()) break;
    const std::string_view contents = rest.substr(kHeaderBytes, length - kHeaderBytes);
    if (rest[1] == kExifMarker && contents.starts_with(kExif)) return contents.substr(kExif.size());
    rest.remove_prefix(length);
  }
  return {};
}

// From 1 to 8, where 1 is upright.
int exif_orientation(std::string_view jpeg) {
  constexpr uint32_t kOrientationTag = 0x0112;
  constexpr size_t kEntryBytes = 12;
  const std::string_view tiff = exif_of(jpeg);
  const auto number = [&](size_t offset, size_t bytes) {
    uint32_t value = 0;
    for (size_t i = 0; i < bytes && offset + bytes <= tiff.size(); ++i)
      value = value << 8U | static_cast<uint8_t>(tiff[offset + (tiff.starts_with("II") ? bytes - 1 - i : i)]);
    return value;
  };
  const size_t directory = number(4, 4);
  for (size_t i = 0; i < number(directory, 2); ++i) {
    const size_t entry = directory + 2 + i * kEntryBytes;
    if (number(entry, 2) == kOrientationTag) return static_cast<int>(number(entry + 8, 2));
  }
  return 1;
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
  return upright(make_pixels(height, width, channels, decode), exif_orientation(file.text()));
}

}  // namespace

bool is_image(std::string_view contents) { return contents.starts_with(kPngMagic) || contents.starts_with(kJpegMagic); }

Tensor decode_image(const Bytes& file, int64_t channels) {
  return file.text().starts_with(kPngMagic) ? decode_png(file, channels) : decode_jpeg(file, channels);
}

}  // namespace cleave

#include "engine/media/decode.h"

#include <filesystem>
#include <fstream>
#include <iterator>
#include <random>

#include "carat/media.h"
#include "engine/media/formats.h"
#include "tests/support/catch.h"

namespace carat::codec {
namespace {

using namespace std::string_literals;
using test::contains;

const std::filesystem::path fixtures = CARAT_SOURCE_DIR "/tests/fixtures/images";

std::string image_file(const std::string& name) {
  std::ifstream file(fixtures / "files" / name, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::vector<std::string> file_names() {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(fixtures / "files"))
    names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

void check_pixels(const Bitmap& found, const std::string& name) {
  std::ifstream file(fixtures / "pixels" / (name + ".ppm"), std::ios::binary);
  std::string word;
  Bitmap expected;
  file >> word >> expected.width >> expected.height >> word;
  expected.rgb.assign(std::istreambuf_iterator<char>(file.ignore()), {});
  CHECK(found.width == expected.width);
  CHECK(found.height == expected.height);
  CHECK(found.rgb == expected.rgb);
}

/// Overwrites the bytes at `offset` from the first `mark`.
std::string patched(std::string bytes, const std::string& mark, std::size_t offset,
                    const std::string& part) {
  return bytes.replace(bytes.find(mark) + offset, part.size(), part);
}

TEST_CASE(
    "every kind of file gives Pillow's pixels on white, with or without something after its end") {
  const std::string name = GENERATE(from_range(file_names()));
  CAPTURE(name);
  check_pixels(decode(image_file(name)), name);
  check_pixels(decode(image_file(name) + "a phone's video"), name);
}

TEST_CASE("a PNG needs no IEND, and a GIF no trailer") {
  for (const auto& [name, end] : {std::pair("alpha.png", 12), std::pair("interlaced.gif", 1)}) {
    const std::string bytes = image_file(name);
    check_pixels(decode(bytes.substr(0, bytes.size() - end)), name);
  }
}

TEST_CASE("a file that is cut anywhere says so, unless its first frame is whole") {
  const std::string name = GENERATE(from_range(file_names()));
  const std::string bytes = image_file(name);
  constexpr std::size_t longest_signature = 18;
  std::size_t needed = bytes.size();
  // The pixels end with a PNG's only IDAT chunk, and with the empty block after a GIF's first
  // frame.
  if (name.ends_with(".png")) {
    const std::size_t tag = bytes.find("IDAT");
    needed = tag + 8 + number_at(bytes, tag - 4, 4, true);
  } else if (name.ends_with(".gif")) {
    needed = name == "animated.gif" ? bytes.rfind("!\xf9\x04") : bytes.size() - 1;
  }
  CHECK(decode(bytes.substr(0, needed)).rgb.size() == decode(bytes).rgb.size());
  for (std::size_t size = longest_signature; size < needed; ++size) {
    CAPTURE(name, size);
    REQUIRE_THROWS_WITH(decode(bytes.substr(0, size)), contains("cut short"));
  }
}

TEST_CASE("a JPEG that lost its middle is not padded") {
  const std::string bytes = image_file(GENERATE("grey.jpg", "restarts.jpg"));
  CHECK_THROWS_WITH(decode(bytes.substr(0, bytes.size() - 100) + "\xff\xd9"),
                    contains("cannot read the JPEG: Corrupt JPEG data"));
}

TEST_CASE("a camera's stray bytes and damaged EXIF do no harm") {
  std::string bytes = image_file("turned-1.jpg");
  check_pixels(decode(patched(bytes, "Exif", 10, "\xff\xff\xff\xff")), "turned-1.jpg");
  check_pixels(decode(bytes.insert(bytes.find("\xff\xdb"), "stray")), "turned-1.jpg");
}

TEST_CASE("a file with changed bytes gives whole pixels or an error") {
  const auto admit = [](std::int64_t pixels) {
    if (pixels > 100'000) throw Error("too slow for a test");
  };
  std::mt19937 random(1);
  int refused = 0;
  for (const std::string& name : file_names()) {
    const std::string original = image_file(name);
    for (int trial = 0; trial < 300; ++trial) {
      std::string bytes = original;
      for (const std::size_t range : {std::size_t{64}, bytes.size()})
        bytes[random() % range] = static_cast<char>(random());
      try {
        const Bitmap bitmap = decode(bytes, admit);
        REQUIRE(std::ssize(bitmap.rgb) == 3 * bitmap.width * bitmap.height);
      } catch (const Error&) {
        ++refused;
      }
    }
  }
  CHECK(refused > 0);
}

TEST_CASE("a size over the limit is refused from the header") {
  const auto refuse = [](const std::string& bytes, const std::string& size) {
    CHECK_THROWS_WITH(decode(bytes, [](std::int64_t) { FAIL("it was admitted"); }),
                      contains(size + " pixels are over the limit of 256 million"));
  };
  const std::string side = "\x3e\x81";  // 16,001
  refuse(patched(image_file("grey.jpg"), "\xff\xc0", 5, side + side), "16001 x 16001");
  refuse(patched(image_file("inset.gif"), "GIF", 6, "\xff\xff\xff\xff"), "65535 x 65535");
  refuse(patched(image_file("colour.bmp"), "BM", 18, "\0\0\1\0"s), "65536 x 35");
  refuse(patched(image_file("animated.webp"), "VP8X", 12, "\xff\x3f\0\xff\x3f\0"s),
         "16384 x 16384");
  const std::string header_and_crc =
      "\x00\x01\x86\xa0\x00\x01\x86\xa0\x08\x06\x00\x00\x00\xa8\x52\x0b\xc8"s;
  refuse(patched(image_file("alpha.png"), "IHDR", 4, header_and_crc), "100000 x 100000");
}

TEST_CASE("a JPEG of endless scans is refused") {
  std::string bytes = image_file("progressive.jpg");
  const std::size_t first = bytes.find("\xff\xda");
  const std::string scan = bytes.substr(first, bytes.find("\xff\xc4", first) - first);
  for (int copy = 0; copy < 64; ++copy) bytes.insert(first, scan);
  CHECK_THROWS_WITH(decode(bytes), contains("over the limit of 64 scans"));
}

TEST_CASE("an image comes from a file or from bytes, and an error names the file") {
  const auto path = fixtures / "files/alpha.png";
  const Bitmap bitmap = decode(image_file("alpha.png"));
  for (const int budget : {70, 280}) {
    const int tokens = Image(bitmap.width, bitmap.height, bitmap.rgb, budget).tokens();
    CHECK(media::read_image(path, budget).tokens() == tokens);
    CHECK(media::decode_image(image_file("alpha.png"), budget).tokens() == tokens);
  }
  CHECK_THROWS_WITH(media::read_image(fixtures / "absent.png"), contains("absent.png: No such"));
  CHECK_THROWS_WITH(media::read_image(fixtures), contains("images: Is a directory"));
  CHECK_THROWS_WITH(media::read_image(fixtures / "pixels/alpha.png.ppm"),
                    contains("alpha.png.ppm: expected JPEG"));
}

TEST_CASE("other formats are named") {
  const std::pair<std::string, std::string> others[] = {
      {"\0\0\0\30ftypheic"s, "HEIC"},
      {"\0\0\0\30ftypavif"s, "AVIF"},
      {"\0\0\0\30ftypisom"s, "video"},
      {"II*\0"s, "TIFF"},
      {"MM\0*"s, "TIFF"},
      {"%PDF-1.7", "PDF"},
      {"<?xml version='1.0'?>\n<svg>", "SVG"},
      {"<!DOCTYPE html><svg>", "a web page"},
      {"", "an empty file"},
      {"BMW makes cars, and this is text", "none of them"}};
  for (const auto& [bytes, name] : others)
    CHECK_THROWS_WITH(decode(bytes), "expected JPEG, PNG, WebP, GIF or BMP, found " + name);
  CHECK_THROWS_WITH(decode(patched(image_file("palette.bmp"), "BM", 30, "\1")),
                    contains("BMP: it is compressed"));
}

}  // namespace
}  // namespace carat::codec

#include <fstream>

#include "tests/engine/multimodal/encoding.h"

#ifdef __linux__

namespace carat::test {
namespace {

/// A size in /proc/self/status.
double status_bytes(const std::string& name) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != name + ":") continue;
  double kibibytes = 0;
  REQUIRE(status >> kibibytes);
  return 1024 * kibibytes;
}

TEST_CASE("the largest picture keeps to the CPU's footprint, and its scratch is given back") {
  const LoadOptions options = targets().front();
  const multimodal::Tower tower = open_tower(model_path("mmproj-tiny-dense.BF16"));
  const kernels::Footprint footprint = tower.footprint(Device::cpu, options);
  const ImageData picture = sample_picture(40, 28);
  Floats vectors(picture.tokens() * tiny_width, 1);
  multimodal::Encoder encoder(tower, Device::cpu, options);

  std::ofstream("/proc/self/clear_refs") << 5;  // forgets the peak so far
  const double before = status_bytes("VmRSS");
  const double stale_peak = status_bytes("VmHWM") - before;
  REQUIRE(encoder.encode(picture, vectors));
  // The system's counts lag a little, and the first run also brings in code.
  constexpr double slack = 2 << 20;
  const double peak = status_bytes("VmHWM") - before;
  CHECK(peak > footprint.scratch / 2.0);
  CHECK(peak < std::max<double>(footprint.scratch, stale_peak) + slack);
  CHECK(status_bytes("VmRSS") - before < slack);
}

}  // namespace
}  // namespace carat::test

#endif

// The cases that every backend must pass.
#include <cmath>

#include "tests/engine/multimodal/encoding.h"

namespace carat::test {
namespace {

std::filesystem::path companion(const std::string& twin) { return model_path("mmproj-" + twin); }

void scale_tensors(EditedModel& model, const std::vector<std::string>& names, float factor) {
  for (const std::string& name : names) {
    for (float& value : model.tensor(name).floats()) value *= factor;
  }
}

TEST_CASE("vectors match transformers for each kind of encoder and type of file") {
  const LoadOptions options = GENERATE(from_range(targets()));
  const std::string shape = GENERATE("tiny-e", "tiny-dense", "tiny-moe");
  const std::string twin = shape + GENERATE(".F32", ".F16", ".BF16", ".Q8_0");
  CAPTURE(options.isa, twin);
  CHECK(encoding_error(companion(twin), twin, options) < vector_tolerance(options.device));
}

TEST_CASE("the widest, tallest and smallest pictures match transformers") {
  const LoadOptions options = targets().front();
  const auto error = [&](const std::string& twin, int columns, int rows) {
    return encoding_error(companion(twin), twin, options, sample_picture(columns, rows));
  };
  CHECK(error("tiny-e.BF16", ImageData::max_tokens, 1) < vector_tolerance(options.device));
  CHECK(error("tiny-dense.BF16", 1, ImageData::max_tokens) < vector_tolerance(options.device));
  CHECK(error("tiny-moe.BF16", 1, 1) < vector_tolerance(options.device));
}

TEST_CASE("values far past the largest half do not overflow") {
  const LoadOptions options = GENERATE(from_range(targets()));
  CAPTURE(options.isa);
  // A later norm undoes each of these factors.
  EditedModel transformer("mmproj-tiny-moe.F32");
  scale_tensors(transformer, {"v.blk.0.ln1", "v.blk.1.ffn_up", "v.std_scale"}, 0x1p24F);
  CHECK(encoding_error(transformer.save(), "tiny-moe.F32", options) <
        vector_tolerance(options.device));

  EditedModel encoder_free("mmproj-tiny-dense.F32");
  scale_tensors(encoder_free, {"v.patch_norm.1", "v.patch_norm.1.bias", "v.patch_embd.bias"},
                0x1p24F);
  CHECK(encoding_error(encoder_free.save(), "tiny-dense.F32", options) <
        vector_tolerance(options.device));
}

TEST_CASE("a picture's vectors depend neither on the picture before nor on the threads") {
  LoadOptions options = targets().front();
  const std::filesystem::path path = companion(GENERATE("tiny-e.BF16", "tiny-dense.BF16"));
  const ImageData picture = sample_picture(3, 5);
  const Floats alone = encode(path, options, picture);

  options.threads = 3;
  multimodal::Encoder encoder(open_tower(path), options.device, options);
  encode(encoder, sample_picture());
  CHECK(worst_row_error(encode(encoder, picture), alone, tiny_width) == 0);
}

TEST_CASE("a stopped encoder says so, and works again") {
  const LoadOptions options = targets().front();
  const std::filesystem::path path = companion("tiny-e.BF16");
  multimodal::Encoder encoder(open_tower(path), options.device, options);
  const ImageData picture = sample_picture();
  Floats vectors(picture.tokens() * tiny_width);
  std::stop_source stop;
  stop.request_stop();
  CHECK_FALSE(encoder.encode(picture, vectors, stop.get_token()));
  CHECK(worst_row_error(encode(encoder, picture), encode(path, options), tiny_width) == 0);
}

TEST_CASE("weights that are not finite give an error rather than vectors") {
  const LoadOptions options = targets().front();
  EditedModel model("mmproj-tiny-moe.F32");
  model.tensor(GENERATE("v.patch_embd", "v.blk.1.ffn_down", "mm.input_projection")).floats()[9] =
      NAN;
  CHECK_THROWS_WITH(encode(model.save(), options), contains("not finite"));
}

TEST_CASE("the footprint that is expected of a published file is that of its twin") {
  const LoadOptions options = targets().front();
  CHECK_FALSE(
      multimodal::published_footprint(tiny_width, Modality::image, options.device, options));

  const auto expected =
      multimodal::published_footprint(3840, Modality::image, options.device, options);
  const kernels::Footprint found =
      open_tower(companion("12b.BF16"), Modality::image, 3840).footprint(options.device, options);
  CHECK(expected.value_or(kernels::Footprint{}).weights == found.weights);
  CHECK(expected.value_or(kernels::Footprint{}).scratch == found.scratch);
}

}  // namespace
}  // namespace carat::test

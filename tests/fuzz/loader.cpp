// The input is the start of a file whose rest is plausible weights: a model, an assistant or an
// mmproj. All that a load does before it starts a backend is done, and what the kernels will take
// on trust is checked.
#include <algorithm>

#include "engine/memory/placement.h"
#include "engine/model/weights.h"
#include "engine/multimodal/mmproj.h"
#include "examples/carat/synth/model.h"
#include "kernels/split/plan.h"
#include "tests/fuzz/fuzz.h"

namespace carat::fuzz {
namespace {

using namespace kernels;

constexpr std::size_t file_bytes = 16 << 20;
constexpr char filling = 0x3F;  // about 0.75 as a float

bool is_whole_groups(int size) { return size > 0 && size % dimension_multiple == 0; }

/// Lets ASan judge the padded routers, and the operating system the mapping.
void touch_end(const Matrix& matrix) {
  require(matrix.columns % format_info(matrix.format).weights == 0, "rows are whole blocks");
  require(matrix.bytes() <= file_bytes, "a matrix is smaller than its file");
  [[maybe_unused]] const volatile std::byte last = matrix.data[matrix.bytes() - 1];
}

void touch(const Matrix& matrix) {
  require(is_whole_groups(matrix.rows) && is_whole_groups(matrix.columns), "no tail is ragged");
  touch_end(matrix);
}

void check_attend(const Program& program, const PagedAttention& attend) {
  const Cache& cache = program.caches.at(attend.cache);
  const int kv_width = cache.heads * cache.head_size;
  require(attend.queries.width % kv_width == 0 && 16 % (attend.queries.width / kv_width) == 0,
          "query heads share cache heads evenly");
  require(std::ssize(attend.query_norm) == cache.head_size, "the norm suits the head");
  require(2 * std::ssize(program.ropes.at(attend.rope).frequencies) == cache.head_size,
          "the rotation suits the head");
  if (!attend.store) return;
  require(attend.store->keys.width == kv_width && attend.store->values.width == kv_width,
          "keys and values suit the cache");
}

void check_program(Program program) {
  for (Op& step : program.ops) {
    const split::Operands operands(step);
    for (const auto* buffers : {&operands.read, &operands.written}) {
      for (const Buffer* buffer : *buffers) {
        require(buffer->offset >= 0 && buffer->width > 0 &&
                    buffer->offset + buffer->width <= program.slots.at(buffer->slot).width,
                "a buffer is inside its slot");
      }
    }
    for (const Buffer* buffer : operands.written)
      require(std::ranges::count(operands.read, buffer->slot, &Buffer::slot) == 0,
              "no step writes what it reads");
    std::ranges::for_each(operands.multiplied, touch);
    if (const auto* gather = std::get_if<Gather>(&step.kind)) touch(gather->table);
    if (const auto* attend = std::get_if<PagedAttention>(&step.kind))
      check_attend(program, *attend);
    if (const auto* experts = std::get_if<MoE>(&step.kind)) {
      require(experts->used <= experts->count(), "there are experts enough");
      for (const ExpertMatrices& all : {experts->gate, experts->up, experts->down})
        touch(all[experts->count() - 1]);
    }
  }
}

kernels::ComputeDevice device_with(std::size_t bytes) {
  const auto footprint = [](const Program& program) {
    check_program(program);
    return Footprint{program.ops.size() << 20, 0};
  };
  return {"the device", bytes, 32, 64, footprint, {}};
}

void check_model(const Weights& weights, int gpu_layers) {
  const Machine machine = {device_with(std::size_t{1} << 34), device_with(1 << 26)};
  const PlacementOption placement = fit(weights, {.gpu_layers = gpu_layers}, machine);
  const MemoryPlan& plan = placement.info.gpu_memory;
  require(plan.resident + plan.cache + plan.scratch <= machine.gpu->bytes, "the plan fits");
}

/// The model that companions are offered to.
Weights target() {
  static const gguf::File file = [] {
    const auto path = std::filesystem::temp_directory_path() / ("fuzz-" + std::to_string(getpid()));
    synthetic::write(path, {"tiny-dense"});
    gguf::File opened(path);
    std::filesystem::remove(path);
    return opened;
  }();
  return find_weights(file);
}

void check_encoder(const encoder::Program& program) {
  for (const encoder::Op& step : program.ops) {
    const int width = encoder::output_of(step).width;
    require(width > 0 && width <= encoder::max_width && width % encoder::width_multiple == 0,
            "a buffer has a width that the kernels take");
    if (const auto* product = std::get_if<encoder::MatMul>(&step)) {
      const Matrix& matrix = product->matrix;
      require(matrix.columns == product->input.width && matrix.rows == width, "a matrix fits");
      touch_end(matrix);
    }
    if (const auto* attend = std::get_if<encoder::Attention>(&step)) {
      require(std::ranges::count(encoder::head_sizes, attend->head_size) == 1 &&
                  width % attend->head_size == 0,
              "the heads have a size that the kernels take");
    }
  }
}

void check_mmproj(const gguf::File& file) {
  using namespace multimodal;
  FileSource source(file);
  check_encoder(build_program(read_vision_config(file, target().config.width), source));
  check_encoder(build_program(read_audio_config(file, target().config.width), source));
}

void check(const gguf::File& file, int gpu_layers) {
  if (file.find_tensor("mm.input_projection.weight") != nullptr) return check_mmproj(file);
  if (!is_assistant(file)) return check_model(find_weights(file), gpu_layers);
  Weights weights = target();
  add_assistant(file, weights);
  check_model(weights, gpu_layers);
}

}  // namespace
}  // namespace carat::fuzz

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace carat::fuzz;
  static const MemoryFile file(std::string(file_bytes, filling));
  file.write({reinterpret_cast<const char*>(data), size});
  try {
    check(file.open(), static_cast<int>(size % 8));
  } catch (const carat::Error& error) {
    check_message(error);
  }
  file.write(std::string(size, filling));
  return 0;
}

#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>

#include "carat/error.h"
#include "carat/export.h"
#include "carat/tokenizer.h"

namespace carat {

enum class Device { automatic, cpu, cuda };

/// How the KV cache stores keys and values. Q8_0 takes 53% of the memory of f16.
enum class CacheType { f16, q8_0 };

/// Lets the caller follow and stop a long call. The callback runs on the calling thread.
struct Control {
  std::stop_token stop = {};
  /// Reports the progress of prefill, in prompt tokens that were not found in the KV cache.
  std::function<void(int done, int total)> on_progress = {};
};

/// What one op took on one batch.
struct OpProfile {
  std::string_view name;  ///< its kind, shape and types, for people to read
  Device device = Device::cpu;
  double seconds = 0;
  double bytes = 0;           ///< of weights and KV cache that it must read
  double flops = 0;           ///< a multiply-add counts as two
  bool is_quantised = false;  ///< whether it multiplies quantised weights
};

struct LoadOptions {
  /// `automatic` takes the GPU if there is one and some of the model fits. Otherwise it takes the
  /// CPU and gives a notice.
  Device device = Device::automatic;
  /// The context length in tokens. 0 takes the model's own limit, or less if that does not fit.
  int context = 0;
  /// CPU threads; 0 chooses from the processor's topology and the process's limits.
  int threads = 0;
  /// CPU kernels: "auto", "avx512", "avx-vnni", "avx2", "neon", "portable".
  std::string isa = "auto";
  /// GPU kernels: "auto", "resident", "mma", "dp4a".
  std::string gpu_isa = "auto";
  /// The batch size: the most tokens in one forward pass. 0 chooses one for the device.
  int batch = 0;
  /// The most GPU memory to use, in bytes, beside the driver's own context. 0 takes what is free.
  std::size_t vram = 0;
  /// How many of the first layers are offloaded to the GPU, with the LM head if that is all of
  /// them. If unset, the GPU takes what fits, and leaves MoE experts to the CPU before whole
  /// layers.
  std::optional<int> gpu_layers = {};
  /// Runs every layer on every prompt token, even where no output depends on it, as other engines
  /// do. It is meant for benchmarks.
  bool all_layers = false;
  /// Receives one-line remarks, such as why the GPU is not used.
  std::function<void(std::string_view)> on_notice = {};

  /// The draft model for speculative decoding: the MTP drafter ("assistant") that was made for this
  /// model, or a smaller Gemma 4.
  std::filesystem::path drafter = {};
  /// The multimodal projector (mmproj) GGUF, which holds the vision and audio encoders. Each is
  /// read when its first image or clip comes. For an Ollama blob that holds both files, name it
  /// again.
  std::filesystem::path mmproj = {};
  /// Without `mmproj`, this is called for its path when the first image or clip comes, and may
  /// download it. A stop request does not interrupt it.
  std::function<std::filesystem::path()> find_mmproj = {};

  /// Meant for benchmarks only. Runs the graph one op at a time and waits for each, on one device.
  bool uncompiled = false;
  /// Meant for benchmarks only. Gives a sequence one contiguous KV cache for the whole context,
  /// instead of pages. The context then never shrinks to fit, and no prefix is shared.
  bool unpaged = false;

  /// Sees the residual stream of each token that passes through a layer, after that layer, and may
  /// change it. It runs on the thread that computes the batch, and slows the model down. A prompt
  /// token without logits skips the last layers unless `all_layers` is set. `carat check` uses it.
  std::function<void(int layer, int position, std::span<float> state)> on_layer = {};

  CacheType cache_type = CacheType::f16;
  /// Op offload, for a model that is partly on the CPU: a batch of this many tokens or more runs on
  /// the GPU, and the CPU's weights are streamed to it. 0 turns that off. If it is unset, it is
  /// chosen from the measured speeds of the link and the CPU.
  std::optional<int> op_offload_batch = {};
  /// At least this many of the last layers keep their MoE experts on the CPU, even if they would
  /// fit on the GPU. A dense model has none.
  int cpu_expert_layers = 0;

  /// Meant for benchmarks only. Sees every op of every batch, on the thread that computes the
  /// batch.
  std::function<void(const OpProfile&)> on_op = {};
};

/// Bytes that a device needs for one sequence that fills the context.
struct MemoryPlan {
  std::size_t resident = 0;  ///< weights that stay in memory
  std::size_t lazy = 0;      ///< tables left in the file, of which only the rows used are read
  std::size_t cache = 0;     ///< the KV cache, committed as the sequence grows
  std::size_t scratch = 0;
  std::size_t drafter = 0;  ///< all that a draft model takes; an MTP drafter counts as resident
  std::size_t vision = 0;   ///< the vision encoder's weights, and scratch for the largest image
  std::size_t audio = 0;    ///< the audio encoder's weights, and scratch for 30 seconds
};

struct ModelInfo {
  std::string name;  ///< the size, such as "E2B", told from the shapes
  int layers = 0;
  int context = 0;
  Device device = Device::cpu;  ///< `cuda` if any of the model runs there; never `automatic`
  int gpu_layers = 0;           ///< how many of the first layers are offloaded to the GPU
  int cpu_expert_layers = 0;    ///< how many of the last of those keep MoE experts on the CPU
  MemoryPlan host_memory;
  MemoryPlan gpu_memory;
  int threads = 0;  ///< for whatever runs on the CPU
};

class LoadedModel;

/// A loaded Gemma 4 with its paged KV cache and prefix cache. Copies share it, and any number of
/// threads may use it at once.
class CARAT_EXPORT Model {
 public:
  static Model load(const std::filesystem::path& path, const LoadOptions& options = {});

  /// Returns the devices, context and memory that `load` would settle on, without reading weights.
  static ModelInfo plan(const std::filesystem::path& path, const LoadOptions& options = {});

  const ModelInfo& info() const;
  Tokenizer tokenizer() const;

  /// Describes the device and kernels that run it, for people to read.
  std::string backend() const;

 private:
  friend class Chat;
  friend class Scheduler;
  friend class Sequence;
  explicit Model(std::shared_ptr<LoadedModel> loaded);

  std::shared_ptr<LoadedModel> loaded_;
};

/// The tokens would not fit in the context. Nothing was changed.
class CARAT_EXPORT ContextFull : public Error {
 public:
  ContextFull(int needed, int context);

  int needed() const { return needed_; }
  int context() const { return context_; }

 private:
  int needed_;
  int context_;
};

}  // namespace carat

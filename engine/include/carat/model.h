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

/// Lets the caller follow and stop a long call. The callback runs on the calling thread.
struct Control {
  std::stop_token stop = {};
  /// Reports prompt tokens computed, of those that were not in the cache.
  std::function<void(int done, int total)> on_progress = {};
};

struct LoadOptions {
  /// `automatic` takes the GPU if there is one and some of the model fits; else it gives a notice.
  Device device = Device::automatic;
  /// The most tokens in one sequence; 0 takes the model's own limit or what fits, if that is less.
  int context = 0;
  /// CPU threads; 0 chooses from the processor's topology and the process's limits.
  int threads = 0;
  /// CPU kernels: "auto", "avx512", "avx-vnni", "avx2", "neon", "portable".
  std::string isa = "auto";
  /// GPU kernels: "auto", "resident", "mma", "dp4a".
  std::string gpu_isa = "auto";
  /// The most tokens computed in one step; 0 chooses for the device.
  int batch = 0;
  /// The most bytes to take of the GPU, the driver's own context apart; 0 takes what is free.
  std::size_t vram = 0;
  /// How many of the first layers run on the GPU, with the head if that is all of them. Unset, the
  /// GPU takes what fits, and leaves experts to the CPU before whole layers.
  std::optional<int> gpu_layers = {};
  /// Runs every layer on every prompt token, even where no output depends on it. For comparisons.
  bool all_layers = false;
  /// Receives one-line remarks, such as why the GPU is not used.
  std::function<void(std::string_view)> on_notice = {};

  /// A model that guesses the next tokens: an assistant made for this one, or a smaller Gemma 4.
  std::filesystem::path drafter = {};
  /// The companion file that lets the model see. Its weights are read when the first image comes.
  /// For an Ollama blob, name the blob again.
  std::filesystem::path mmproj = {};
  /// Without `mmproj`, this is asked for one when the first image comes, and may download it.
  /// No stop interrupts it.
  std::function<std::filesystem::path()> find_mmproj = {};

  /// Runs one step of the graph at a time and waits for it, on one device only. For comparisons.
  bool uncompiled = false;
  /// Gives a sequence one page of KV cache as large as the context, which then never shrinks to
  /// fit. For comparisons.
  bool unpaged = false;

  /// Sees the residual stream of each token that passes through a layer, after that layer, and may
  /// change it. It runs on the thread that computes the batch, and slows the model down. A prompt
  /// token without logits skips the last layers unless `all_layers` is set. `carat check` uses it.
  std::function<void(int layer, int position, std::span<float> state)> on_layer = {};
};

/// Bytes that a device needs for one sequence that fills the context.
struct MemoryPlan {
  std::size_t resident = 0;  ///< weights that stay in memory
  std::size_t lazy = 0;      ///< tables left in the file, of which only the rows used are read
  std::size_t cache = 0;     ///< keys and values, committed as the sequence grows
  std::size_t scratch = 0;
  std::size_t drafter = 0;  ///< all that a smaller model takes; an assistant counts as resident
  std::size_t vision = 0;   ///< all that the largest image takes, weights included
};

struct ModelInfo {
  std::string name;  ///< the size, such as "E2B", told from the shapes
  int layers = 0;
  int context = 0;
  Device device = Device::cpu;  ///< `cuda` if any of the model runs there; never `automatic`
  int gpu_layers = 0;           ///< the first layers, which run on the GPU
  int cpu_expert_layers = 0;    ///< the last of those, whose experts stay on the CPU
  MemoryPlan host_memory;
  MemoryPlan gpu_memory;
  int threads = 0;  ///< for whatever runs on the CPU
};

class Engine;

/// A loaded Gemma 4. Copies share it, and any number of threads may use it at once.
class CARAT_EXPORT Model {
 public:
  static Model load(const std::filesystem::path& path, const LoadOptions& options = {});

  /// What `load` would settle on, without reading any weights.
  static ModelInfo plan(const std::filesystem::path& path, const LoadOptions& options = {});

  const ModelInfo& info() const;
  Tokenizer tokenizer() const;

  /// The device and kernels that run it, for people to read.
  std::string backend() const;

 private:
  friend class Chat;
  friend class Scheduler;
  friend class Sequence;
  explicit Model(std::shared_ptr<Engine> engine);

  std::shared_ptr<Engine> engine_;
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

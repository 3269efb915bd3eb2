// What yields when memory is short: the context, the batch, the pins, the experts, whole layers.
#include <algorithm>

#include "engine/memory/option.h"
#include "engine/memory/placement.h"

namespace carat {
namespace {

// A row of logits takes 1 MiB, and products have long reached their full speed at this many rows.
constexpr int most_wanted = 64;

// Below either of these a device is of too little use to be worth squeezing into.
constexpr int least_batch = 32;
constexpr int least_context = 4096;

class Fitter {
 public:
  Fitter(const Weights& weights, const LoadOptions& options, const Machine& machine)
      : weights_(weights),
        options_(options),
        machine_(machine),
        layers_(weights.shape.layer_count()),
        most_(options.context > 0 ? options.context : weights.shape.context),
        least_(options.context > 0 || options.unpaged ? most_ : std::min(most_, least_context)),
        ample_(std::clamp(ample_context, least_, most_)) {}

  Placement fit() const {
    PlacementOption chosen = choose();
    if (!chosen.fits(least_)) throw Error(chosen.shortage(least_));
    Placement placement = std::move(chosen).settle(least_, most_);
    if (options_.uncompiled) separate_ops(placement.graph);
    return placement;
  }

 private:
  /// The best that fits, or else the smallest.
  PlacementOption choose() const {
    const int layers = machine_.gpu ? std::min(options_.gpu_layers.value_or(layers_), layers_) : 0;
    PlacementOption asked = shrink({layers, layers});
    if (layers == 0 || options_.gpu_layers || asked.fits(least_)) return asked;

    // A token reads few of the experts, so they are what the CPU loses least time on.
    if (weights_.shape.experts.count > 0) {
      PlacementOption without_experts = shrink({layers_, 0});
      if (without_experts.fits(least_))
        return grow(std::move(without_experts), 0, [&](int count) {
          return OffloadSplit{layers_, count};
        });
    }
    return grow(shrink({1, 0}), 1, [](int count) { return OffloadSplit{count, 0}; });
  }

  /// The batch shrinks to make room for the context that is desired; pins go only for the least.
  PlacementOption shrink(OffloadSplit division) const {
    const int desired = options_.vram > 0 && division.gpu_layers > 0 ? ample_ : least_;
    const std::vector<Sizes> list = sizes_to_try(division);
    for (const Sizes& sizes : std::span(list).first(list.size() - 1)) {
      PlacementOption candidate = make(division, sizes);
      if (candidate.fits(sizes.batch > list.back().batch ? desired : least_)) return candidate;
    }
    return make(division, list.back());
  }

  /// Gives the GPU as many more layers' weights than `base` does as fit with the same sizes.
  template <typename Divide>
  PlacementOption grow(PlacementOption base, int base_count, Divide divide) const {
    for (int count = layers_ - 1; count > base_count; --count) {
      PlacementOption candidate = make(divide(count), base.sizes());
      if (candidate.fits(ample_)) return candidate;
    }
    return base;
  }

  /// From the fastest to the smallest.
  std::vector<Sizes> sizes_to_try(OffloadSplit division) const {
    int batch = best_batch(division);
    std::vector<Sizes> list = {{batch, std::min(batch, most_wanted)}};
    do {
      const int num_outputs = std::clamp(batch / 16, kernels::max_exact_rows, most_wanted);
      list.push_back({batch, std::min(batch, num_outputs)});
      batch /= 2;
    } while (options_.batch == 0 && batch >= least_batch);
    while (list.back().pins > 0)
      list.push_back({list.back().batch, list.back().num_outputs, list.back().pins - 1});
    return list;
  }

  int best_batch(OffloadSplit division) const {
    if (options_.batch > 0) return options_.batch;
    return (division.gpu_expert_layers == layers_ ? *machine_.gpu : machine_.host).preferred_batch;
  }

  PlacementOption make(OffloadSplit division, Sizes sizes) const {
    // A batch below the rows that are reserved anyway would be slower and save nothing.
    const int reserved = std::min(best_batch(division), whole_rows(weights_, options_));
    sizes.batch = std::max(sizes.batch, reserved);
    return {weights_, machine_, division, sizes, options_};
  }

  const Weights& weights_;
  const LoadOptions& options_;
  const Machine& machine_;
  int layers_;
  // Contexts.
  int most_;
  int least_;
  int ample_;
};

}  // namespace

Placement fit(const Weights& weights, const LoadOptions& options, const Machine& machine) {
  return Fitter(weights, options, machine).fit();
}

}  // namespace carat

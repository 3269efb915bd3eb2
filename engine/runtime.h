#pragma once

#include "engine/batcher.h"
#include "engine/placement.h"

namespace carat {

/// A model at work on its devices: what its sequences share, on whichever threads they are.
class Runtime {
 public:
  explicit Runtime(Placement placement)
      : placement_(std::move(placement)),
        pages_(placement_.budget),
        batcher_(placement_.graph, placement_.make_backend()) {}

  const ModelInfo& info() const { return placement_.info; }
  const PageGeometry& geometry() const { return placement_.geometry; }
  int vocabulary_size() const { return placement_.graph.logits.width; }

  PageAllocator& pages() { return pages_; }
  Batcher& batcher() { return batcher_; }

 private:
  Placement placement_;
  PageAllocator pages_;
  Batcher batcher_;
};

}  // namespace carat

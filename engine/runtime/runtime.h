#pragma once

#include "engine/memory/placement.h"
#include "engine/runtime/batcher.h"

namespace carat {

/// A model at work on its devices: what its sequences share, on whichever threads they are.
class Runtime {
 public:
  explicit Runtime(Placement placement);

  const ModelInfo& info() const { return placement_.info; }
  const PageGeometry& geometry() const { return placement_.geometry; }
  int vocabulary_size() const { return placement_.graph.passes.front().logits.width; }
  int width() const { return placement_.graph.passes.front().hidden.width; }

  PageAllocator& pages() { return pages_; }
  Batcher& batcher() { return batcher_; }

 private:
  Placement placement_;
  PageAllocator pages_;
  Batcher batcher_;
};

}  // namespace carat

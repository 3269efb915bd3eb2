// A smaller Gemma 4 that drafts for a larger.
//
// It keeps a few sequences, which answers borrow, so the next turn of a conversation finds the last
// one cached. Each sees only the latest part of a long text. That bounds its memory and the time to
// catch up, and can cost nothing but a wrong guess.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "engine/sampling/speculative/drafter.h"

namespace carat {

class DraftModel {
 public:
  /// Throws Error unless the file is a Gemma 4 with the vocabulary of `target`.
  DraftModel(const gguf::File& file, const gguf::File& target);

  /// What it takes of one of the machine's devices. Throws Error if it does not fit there.
  std::size_t bytes_on(Device device, const Machine& machine) const;
  void load(Device device, const Machine& machine);

  /// For one answer. Any thread may call it, once the model is loaded.
  std::unique_ptr<Drafter> make_drafter();

 private:
  class Borrower;

  Placement placement_on(Device device, const Machine& machine) const;

  gguf::File file_;
  Weights weights_;
  std::unique_ptr<Runtime> runtime_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Stream>> idle_;  ///< the longest unused first
};

}  // namespace carat

// Turns the use of a Chat or a Sequence from two threads at once into an error.
#pragma once

#include <atomic>
#include <memory>
#include <utility>

#include "carat/error.h"

namespace carat::bindings {

class Busy : public Error {
 public:
  Busy()
      : Error(
            "it is in use: a chat or a sequence serves one call at a time, and a streamed answer "
            "must end or be stopped before the next call") {}
};

/// A value that one caller at a time may hold. A second is refused instead of made to wait, because
/// it may be a callback of the first.
template <typename Value>
class Exclusive {
 public:
  explicit Exclusive(Value value) : state_(std::make_shared<State>(std::move(value))) {}

  /// The lease and its copies keep the value alive, and any thread may end it. Throws Busy.
  std::shared_ptr<Value> lease() const {
    if (state_->is_leased.exchange(true)) throw Busy();
    return {&state_->value, [state = state_](Value* /*value*/) { state->is_leased = false; }};
  }

 private:
  struct State {
    explicit State(Value initial) : value(std::move(initial)) {}

    Value value;
    std::atomic<bool> is_leased = false;
  };

  std::shared_ptr<State> state_;
};

}  // namespace carat::bindings

#include "engine/runtime/runtime.h"

#include <utility>

#include "kernels/cpu/system.h"

namespace carat {

Runtime::Runtime(Placement placement)
    : placement_(std::move(placement)),
      pages_(placement_.budget),
      batcher_(placement_.graph, placement_.make_backend()) {
  const MappedWeights& mapped = placement_.mapped;
  for (const auto& tensor : mapped.uploaded) kernels::cpu::unmap(tensor);
  for (const auto& table : mapped.lazy) kernels::cpu::read_no_more_than_touched(table);
  // Weights that exceed the memory would only push each other out again.
  if (info().host_memory.resident >= placement_.machine.host.bytes) return;
  for (const auto& tensor : mapped.resident) kernels::cpu::read_now(tensor);
}

}  // namespace carat

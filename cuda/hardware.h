// The card, as far as the choice of kernels depends on it.
#pragma once

#include <string>

#include "cuda/backend.h"
#include "cuda/tasks.h"

namespace carat::cuda {

/// Kernel families. A card that runs one runs those before it too.
enum class Family : std::uint8_t {
  dp4a,  ///< no tensor cores: GTX 16xx
  mma,   ///< tensor cores, and a graph of launches: RTX 20 to 50, A100
  /// Tensor cores, and one kernel for a whole decode step: H100 and later data-centre cards.
  /// Flags and descriptions call this family "resident".
  persistent,
};

struct Hardware {
  std::string name;
  Family family = Family::dp4a;
  int multiprocessors = 0;
  int shared_bytes = 0;  ///< the most that one block may have
  int l2_bytes = 0;
  bool has_bf16 = false;
  /// Whether cuBLAS in bf16 beats the int8 matmul on long prompts. A GeForce runs bf16 at a quarter
  /// of its int8 rate, and a data-centre card at half.
  bool has_fast_bf16 = false;
  /// Whether many rows go to Hopper's wgmma kernels, which multiply quantised weights in bf16.
  bool has_wgmma = false;
  /// The most arithmetic that one launch gives a multiprocessor. The slowest does 190 GFLOP a
  /// second, so a launch takes a third of a second even if its kernel reaches only a quarter of
  /// that.
  double launch_work = 16e9;
  /// The least arithmetic for each multiprocessor at which the wgmma matmul beats the int8 one. It
  /// is twice as fast, but takes longer to start and to end.
  double least_wgmma_work = 20e6;

  bool tensor_cores() const { return family != Family::dp4a; }
  Form q8_form() const { return tensor_cores() ? Form::q8_mma : Form::q8_dp4a; }
};

/// A family that is forced on a better card also gets the shared memory and the matmuls of the
/// GeForce cards that it is meant for, so that it runs as it would there. Throws Error if the card
/// lacks the family.
Hardware find_hardware(const Options& options);

/// Returns the fastest family for a compute capability such as 86. Throws Error if the card is too
/// old.
Family best_family(std::string_view name, int capability);

std::string_view family_name(Family family);

}  // namespace carat::cuda

// The build renames Eigen's namespace for each instruction set, so that the linker cannot take one
// set's templates for another's.
#include <Eigen/Core>

#include "examples/carat/bench/kernels/isa/baselines.h"

namespace carat::cli::kernel_bench {

void CARAT_DEFINES(const Slab& slab) {
  // Eigen is column-major, so it sees every matrix transposed.
  using Matrix = Eigen::Map<const Eigen::MatrixXf>;
  Eigen::Map<Eigen::MatrixXf, 0, Eigen::OuterStride<>> output(slab.output, slab.outputs, slab.rows,
                                                              slab.output_stride);
  output.noalias() = Matrix(slab.weights, slab.inputs, slab.outputs).transpose() *
                     Matrix(slab.input, slab.inputs, slab.rows);
}

}  // namespace carat::cli::kernel_bench

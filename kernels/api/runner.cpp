#include "kernels/api/runner.h"

#include <chrono>

#include "kernels/api/arguments.h"
#include "kernels/cpu/backend.h"
#include "kernels/device.h"

namespace carat::kernels {

std::vector<std::string> cpu_instruction_sets() { return cpu::instruction_sets(); }
std::vector<std::string> gpu_instruction_sets() { return open_gpu().instruction_sets; }
int default_threads() { return cpu::choose_threads({}); }

Kernel::Kernel(std::unique_ptr<Runner> runner) : runner_(std::move(runner)) {}
Kernel::Kernel(Kernel&& other) noexcept = default;
Kernel& Kernel::operator=(Kernel&& other) noexcept = default;
Kernel::~Kernel() = default;

std::string Kernel::description() const { return runner_->description(); }
double Kernel::time() { return runner_->time(); }

Runner::Runner(Options options, int widest_row) : options_(std::move(options)) {
  check_options(options_, widest_row);
}

void Runner::require_previous_call() const {
  if (rows_ == 0) throw Error("the kernel has computed nothing yet");
}

double Runner::time() {
  require_previous_call();
  next_launch_ = (next_launch_ + 1) % options_.copies.launches;
  prepare();
  const auto start = std::chrono::steady_clock::now();
  launch(next_launch_);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return elapsed.count() / options_.copies.in_each;
}

OpRunner::OpRunner(const Options& options, int widest_row) : Runner(options, widest_row) {
  program_.max_rows = options.max_rows;
  program_.max_outputs = options.max_rows;
}

void OpRunner::make_backend() {
  backend_ = options_.gpu ? open_gpu({options_.isa}).make_backend(program_)
                          : cpu::make_backend(program_, {options_.isa, options_.threads});
}

Matrix OpRunner::matrix_for_copy(Matrix matrix, int copy) {
  // The GPU backend already uploads separate weights and gathered rows for every op.
  if (copy > 0 && !options_.gpu)
    matrix.data = matrices_.emplace_back(matrix.data, matrix.data + matrix.bytes()).data();
  return matrix;
}

Batch OpRunner::batch() const {
  return {.rows = batch_rows_, .sequences = {&pages_, 1}, .num_outputs = rows_};
}

std::vector<float> OpRunner::compute(Buffer output) {
  rows_ = static_cast<int>(batch_rows_.size());
  OpRunner::prepare();
  launch(0);
  std::vector<float> values(batch_rows_.size() * output.width);
  backend_->read(output, 0, values);
  return values;
}

#ifndef CARAT_HAS_CUDA
constexpr const char* no_cuda = "this build of carat has no CUDA support";
Rounding gpu_rounding(const Backend&, const std::string&, const Matrix&, int) {
  throw Error(no_cuda);
}
std::unique_ptr<Runner> make_cublas_matmul(const Matrix&, const Options&) { throw Error(no_cuda); }
std::unique_ptr<Runner> make_gpu_top_k(int, int, const Options&) { throw Error(no_cuda); }
#endif

}  // namespace carat::kernels

#include "cuda/blas.h"

#include <cublas_v2.h>
#include <dlfcn.h>
#include <fmt/format.h>

#include "carat/error.h"

namespace carat::cuda {
namespace {

/// Spelt out, because the header overloads the name.
using GemmEx = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                              const void*, const void*, cudaDataType, int, const void*,
                              cudaDataType, int, const void*, void*, cudaDataType, int,
                              cublasComputeType_t, cublasGemmAlgo_t);

/// Never closed: the library leaves handlers behind that run at exit.
void* open_library() {
  const std::string name = fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR);
  void* library = dlopen(name.c_str(), RTLD_LAZY);
  return library != nullptr ? library
                            : dlopen((CARAT_CUDA_LIBRARIES "/" + name).c_str(), RTLD_LAZY);
}

class Cublas final : public Blas {
 public:
  explicit Cublas(void* library) : library_(library), gemm_(find<GemmEx>("cublasGemmEx")) {}
  Cublas(const Cublas&) = delete;
  Cublas& operator=(const Cublas&) = delete;
  ~Cublas() override {
    if (handle_ != nullptr) call<decltype(cublasDestroy_v2)>("cublasDestroy_v2", handle_);
  }

  /// A library that is older than the card starts, and fails only when it multiplies. So this tries
  /// a small matmul first. Its operands lie in the workspace, which cuBLAS gets only afterwards.
  bool start(cudaStream_t stream, std::byte* workspace, std::size_t bytes) {
    constexpr int side = 64;
    const Floats output = {reinterpret_cast<float*>(workspace) + side * side, side};
    return gemm_ != nullptr && call<decltype(cublasCreate_v2)>("cublasCreate_v2", &handle_) &&
           call<decltype(cublasSetStream_v2)>("cublasSetStream_v2", handle_, stream) &&
           try_multiply({workspace, side, workspace, side, side, output}) ==
               CUBLAS_STATUS_SUCCESS &&
           call<decltype(cublasSetWorkspace_v2)>("cublasSetWorkspace_v2", handle_, workspace,
                                                 bytes);
  }

  void multiply(const Gemm& gemm) const override {
    const cublasStatus_t status = try_multiply(gemm);
    if (status != CUBLAS_STATUS_SUCCESS) {
      throw Error(fmt::format("cuBLAS failed with status {} on a matmul of {} x {} x {}",
                              static_cast<int>(status), gemm.rows, gemm.weight_rows, gemm.columns));
    }
  }

 private:
  cublasStatus_t try_multiply(const Gemm& gemm) const {
    // cuBLAS is column-major, so it sees every matrix transposed.
    const float one = 1;
    const float zero = 0;
    const cudaDataType type = gemm.f16 ? CUDA_R_16F : CUDA_R_16BF;
    return gemm_(handle_, CUBLAS_OP_T, CUBLAS_OP_N, gemm.weight_rows, gemm.rows, gemm.columns, &one,
                 gemm.weights, type, gemm.columns, gemm.activations, type, gemm.columns, &zero,
                 gemm.output.data, CUDA_R_32F, gemm.output.stride, CUBLAS_COMPUTE_32F,
                 CUBLAS_GEMM_DEFAULT);
  }

  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(dlsym(library_, name));
  }

  template <class Function, class... Arguments>
  bool call(const char* name, Arguments... arguments) const {
    Function* const function = find<Function>(name);
    return function != nullptr && function(arguments...) == CUBLAS_STATUS_SUCCESS;
  }

  void* library_;
  GemmEx* gemm_;
  cublasHandle_t handle_ = nullptr;
};

}  // namespace

std::unique_ptr<Blas> Blas::load(cudaStream_t stream, std::byte* workspace,
                                 std::size_t workspace_bytes) {
  void* const library = open_library();
  if (library == nullptr) return nullptr;
  auto blas = std::make_unique<Cublas>(library);
  if (blas->start(stream, workspace, workspace_bytes)) return blas;
  cudaGetLastError();  // so that the next launch is not blamed
  return nullptr;
}

}  // namespace carat::cuda

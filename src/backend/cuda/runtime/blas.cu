#include <cublasLt.h>
#include <dlfcn.h>

#include <map>
#include <memory>
#include <string>

#include "backend/cuda/runtime/blas.h"
#include "backend/cuda/runtime/driver.h"
#include "base/error.h"

namespace krait::cuda::blas {
namespace {

// Where the system finds it, or else beside the toolkit that built Krait.
void* library() {
  static void* const opened = [] {
    const std::string name = "libcublasLt.so." + std::to_string(CUBLAS_VER_MAJOR);
    void* found = dlopen(name.c_str(), RTLD_LAZY);
    return found != nullptr ? found : dlopen((KRAIT_CUDA_LIBRARIES "/" + name).c_str(), RTLD_LAZY);
  }();
  return opened;
}

template <class Function>
Function* find(const char* name) {
  void* address = dlsym(library(), name);
  if (address == nullptr) throw Error("the installed cuBLASLt lacks {}", name);
  return reinterpret_cast<Function*>(address);
}

#define KRAIT_BLAS(name) find<decltype(cublasLt##name)>("cublasLt" #name)

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw Error("cuBLASLt failed: {}", KRAIT_BLAS(GetStatusString)(status));
}

// Or null.
cublasLtHandle_t handle() {
  static const cublasLtHandle_t created = [] {
    cublasLtHandle_t made = nullptr;
    driver::stream();  // chooses the GPU
    return library() != nullptr && KRAIT_BLAS(Create)(&made) == CUBLAS_STATUS_SUCCESS ? made : nullptr;
  }();
  return created;
}

// The library is column-major, so it computes the transpose: weights times inputs.
struct Plan {
  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t weights{};
  cublasLtMatrixLayoutOpaque_t input{};
  cublasLtMatrixLayoutOpaque_t output{};
  cublasLtMatmulHeuristicResult_t choice{};
  int choices = 0;

  explicit Plan(const Product::Shape& shape) {
    constexpr cublasOperation_t kTransposed = CUBLAS_OP_T;
    check(KRAIT_BLAS(MatmulDescInit_internal)(&operation, sizeof operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    check(KRAIT_BLAS(MatmulDescSetAttribute)(&operation, CUBLASLT_MATMUL_DESC_TRANSA, &kTransposed,
                                             sizeof kTransposed));
    const cudaDataType type = shape.type == DType::kF16 ? CUDA_R_16F : CUDA_R_16BF;
    const auto describe = KRAIT_BLAS(MatrixLayoutInit_internal);
    check(describe(&weights, sizeof weights, type, shape.inputs, shape.outputs, shape.inputs));
    check(describe(&input, sizeof input, type, shape.inputs, shape.rows, shape.inputs));
    check(describe(&output, sizeof output, CUDA_R_32F, shape.outputs, shape.rows, shape.output_pitch));

    cublasLtMatmulPreferenceOpaque_t wishes{};
    check(KRAIT_BLAS(MatmulPreferenceInit_internal)(&wishes, sizeof wishes));
    const auto wish = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      check(KRAIT_BLAS(MatmulPreferenceSetAttribute)(&wishes, name, &value, sizeof value));
    };
    wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kWorkspaceBytes});
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, uint32_t{16});
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, uint32_t{16});
    if (KRAIT_BLAS(MatmulAlgoGetHeuristic)(handle(), &operation, &weights, &input, &output, &output, &wishes,
                                           1, &choice, &choices) != CUBLAS_STATUS_SUCCESS)
      choices = 0;
  }
};

Plan& plan_for(const Product::Shape& shape) {
  constexpr size_t kMostPlans = 8192;  // prompts come in every length
  static std::map<Product::Shape, Plan> plans;
  if (plans.size() >= kMostPlans) plans.clear();
  return plans.try_emplace(shape, shape).first->second;
}

}  // namespace

bool can_multiply(const Product::Shape& shape) { return handle() != nullptr && plan_for(shape).choices > 0; }

void multiply(const Product& product) {
  static const auto matmul = KRAIT_BLAS(Matmul);
  Plan& plan = plan_for(product.shape);
  const float one = 1;
  const float kept = product.accumulate ? 1 : 0;
  check(matmul(handle(), &plan.operation, &one, product.weights, &plan.weights, product.input, &plan.input,
               &kept, product.output, &plan.output, product.output, &plan.output, &plan.choice.algo,
               product.workspace, kWorkspaceBytes, driver::stream()));
}

}  // namespace krait::cuda::blas

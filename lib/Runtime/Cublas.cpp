// Library products. The handle is the host's, so the library must be the one
// that the host loaded.

#include "Device.h"
#include "SharedLibrary.h"

#include <algorithm>
#include <utility>

using namespace xopt;

namespace {
/// The parts of cublas_api.h and library_types.h that are used.
constexpr int kReal32F = 0, kReal16F = 2, kReal16BF = 14;
constexpr int kCompute32F = 68, kDefaultAlgorithm = -1;
using Gemm = int (*)(void *handle, int transposeA, int transposeB, int m, int n,
                     int k, const void *alpha, const void *a, int typeA,
                     int lda, long long strideA, const void *b, int typeB,
                     int ldb, long long strideB, const void *beta, void *c,
                     int typeC, int ldc, long long strideC, int batches,
                     int computeType, int algorithm);

struct Cublas {
  static void *findLoaded() {
    void *found = dlopen("libcublas.so.13", RTLD_NOW | RTLD_NOLOAD);
    return found ? found : dlopen("libcublas.so.12", RTLD_NOW | RTLD_NOLOAD);
  }

  SharedLibrary library{findLoaded(), "neither cuBLAS 12 nor 13 is loaded"};
  Gemm gemm = library.get<Gemm>("cublasGemmStridedBatchedEx");
  const char *(*describe)(int) =
      library.get<const char *(*)(int)>("cublasGetStatusString");
};

int narrow(int64_t value) {
  if (!std::in_range<int>(value))
    throw Error("a size or stride of " + std::to_string(value) +
                " is too large for cuBLAS");
  return static_cast<int>(value);
}

/// A matrix's transpose, as column-major BLAS names it.
struct BlasOperand {
  explicit BlasOperand(const Shape &shape) {
    size_t column = shape.sizes.size() - 1, row = column - 1;
    auto isPacked = [&](size_t inner, size_t outer) {
      return (shape.sizes[inner] <= 1 || shape.strides[inner] == 1) &&
             (shape.sizes[outer] <= 1 ||
              shape.strides[outer] >= shape.sizes[inner]);
    };
    rows = narrow(shape.sizes[row]);
    columns = narrow(shape.sizes[column]);
    transpose = !isPacked(column, row);
    if (transpose)
      std::swap(row, column);
    leading =
        narrow(std::max<int64_t>({shape.sizes[row] > 1 ? shape.strides[row] : 0,
                                  shape.sizes[column], 1}));
    if (shape.sizes.size() == 3) {
      batches = narrow(shape.sizes[0]);
      batchStride = shape.strides[0];
    }
    std::string_view name = shape.type;
    type = name == "f32" ? kReal32F : name == "f16" ? kReal16F : kReal16BF;
  }

  int rows, columns, leading, type, batches = 1;
  int64_t batchStride = 0;
  bool transpose;
};
} // namespace

void xopt::multiplyWithCublas(void *handle, const Matrix &lhs,
                              const Matrix &rhs, const Matrix &out) {
  static const Cublas cublas;
  if (std::ranges::count(out.shape.sizes, 0) != 0)
    return;
  // The transpose of `lhs * rhs` is that of `rhs` times that of `lhs`.
  BlasOperand a(rhs.shape), b(lhs.shape), c(out.shape);
  const float one = 1, zero = 0;
  if (int status = cublas.gemm(
          handle, a.transpose, b.transpose, c.columns, c.rows, a.rows, &one,
          rhs.data, a.type, a.leading, a.batchStride, lhs.data, b.type,
          b.leading, b.batchStride, &zero, out.data, c.type, c.leading,
          c.batchStride, c.batches, kCompute32F, kDefaultAlgorithm))
    throw Error(std::string("cuBLAS cannot multiply: ") +
                cublas.describe(status));
}

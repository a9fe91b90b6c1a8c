#include "Cublas.h"

#include "../SharedLibrary.h"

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
  /// A host's handle belongs to the version that the host loaded.
  static void *open() {
    for (int flags : {RTLD_NOW | RTLD_NOLOAD, RTLD_NOW})
      for (const char *name : {"libcublas.so.13", "libcublas.so.12"})
        if (void *opened = dlopen(name, flags | RTLD_NODELETE))
          return opened;
    return nullptr;
  }

  static const Cublas &get() {
    static const Cublas cublas;
    return cublas;
  }

  void check(int status, const char *action) const {
    if (status != 0)
      throw Error(std::string("cuBLAS cannot ") + action + ": " +
                  describe(status));
  }

  SharedLibrary library{open(), "cannot load cuBLAS 12 or 13"};
  Gemm gemm = library.get<Gemm>("cublasGemmStridedBatchedEx");
  int (*create)(void **) = library.get<decltype(create)>("cublasCreate_v2");
  int (*destroy)(void *) = library.get<decltype(destroy)>("cublasDestroy_v2");
  int (*setStream)(void *, void *) =
      library.get<decltype(setStream)>("cublasSetStream_v2");
  int (*setWorkspace)(void *, void *, size_t) =
      library.get<decltype(setWorkspace)>("cublasSetWorkspace_v2");
  int (*getMathMode)(void *, int *) =
      library.get<decltype(getMathMode)>("cublasGetMathMode");
  const char *(*describe)(int) =
      library.get<decltype(describe)>("cublasGetStatusString");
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
    std::string_view name = shape.type->name;
    type = name == "f32" ? kReal32F : name == "f16" ? kReal16F : kReal16BF;
  }

  int rows, columns, leading, type, batches = 1;
  int64_t batchStride = 0;
  bool transpose;
};
} // namespace

std::shared_ptr<void> cublas::createHandle() {
  const Cublas &library = Cublas::get();
  void *handle = nullptr;
  library.check(library.create(&handle), "start");
  return {handle, library.destroy};
}

void cublas::setStream(void *handle, void *stream) {
  const Cublas &library = Cublas::get();
  library.check(library.setStream(handle, stream), "use the stream");
}

void cublas::setWorkspace(void *handle, void *memory, size_t bytes) {
  const Cublas &library = Cublas::get();
  library.check(library.setWorkspace(handle, memory, bytes),
                "take a workspace");
}

int cublas::getMathMode(void *handle) {
  const Cublas &library = Cublas::get();
  int mode = 0;
  library.check(library.getMathMode(handle, &mode), "tell its math mode");
  return mode;
}

void cublas::multiply(void *handle, std::span<const Buffer> buffers) {
  const Cublas &library = Cublas::get();
  const Buffer &lhs = buffers[0], &rhs = buffers[1], &out = buffers[2];
  // The transpose of `lhs * rhs` is that of `rhs` times that of `lhs`.
  BlasOperand a(rhs.shape), b(lhs.shape), c(out.shape);
  const float one = 1, zero = 0;
  library.check(library.gemm(handle, a.transpose, b.transpose, c.columns,
                             c.rows, a.rows, &one, rhs.data, a.type, a.leading,
                             a.batchStride, lhs.data, b.type, b.leading,
                             b.batchStride, &zero, out.data, c.type, c.leading,
                             c.batchStride, c.batches, kCompute32F,
                             kDefaultAlgorithm),
                "multiply");
}

// Column-major products of floats, with the checks that cuBLAS documents.

#include "MockCuda.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

namespace {
constexpr int kInvalid = 7;

struct Handle {
  void *stream = nullptr;
  size_t workspaceBytes = 0;
};
} // namespace

extern "C" {
const char *cublasGetStatusString(int) { return "invalid value"; }

int cublasGetMathMode(Handle *, int *mode) {
  *mode = std::getenv("MOCK_TF32") ? 3 : 0;
  return 0;
}

// NOLINTBEGIN(*-identifier-naming)
int cublasCreate_v2(Handle **handle) {
  *handle = new Handle;
  return 0;
}

int cublasDestroy_v2(Handle *handle) {
  delete handle;
  return 0;
}

int cublasSetStream_v2(Handle *handle, void *stream) {
  *handle = {stream};
  return 0;
}

int cublasSetWorkspace_v2(Handle *handle, void *memory, size_t bytes) {
  if (reinterpret_cast<size_t>(memory) % 256 != 0)
    return kInvalid;
  handle->workspaceBytes = bytes;
  return 0;
}
// NOLINTEND(*-identifier-naming)

int cublasGemmStridedBatchedEx(Handle *handle, int transposeA, int transposeB,
                               int m, int n, int k, const float *alpha,
                               const float *a, int typeA, int lda,
                               long long strideA, const float *b, int typeB,
                               int ldb, long long strideB, const float *beta,
                               float *c, int typeC, int ldc, long long strideC,
                               int batches, int, int) {
  if (!handle || typeA != 0 || typeB != 0 || typeC != 0 || *beta != 0 ||
      lda < std::max(1, transposeA ? k : m) ||
      ldb < std::max(1, transposeB ? n : k) || ldc < std::max(1, m))
    return kInvalid;
  if (handle->workspaceBytes != 0)
    std::printf("a product with a workspace\n");
  auto multiply = [=, factor = *alpha] {
    for (int batch = 0; batch < batches; ++batch) {
      for (int i = 0; i < m; ++i) {
        for (int j = 0; j < n; ++j) {
          float sum = 0;
          for (int l = 0; l < k; ++l)
            sum +=
                a[batch * strideA + (transposeA ? l + i * lda : i + l * lda)] *
                b[batch * strideB + (transposeB ? j + l * ldb : l + j * ldb)];
          c[batch * strideC + (i + j * ldc)] = factor * sum;
        }
      }
    }
  };
  return enqueueOnMock(handle->stream, multiply) ? 0 : kInvalid;
}
}

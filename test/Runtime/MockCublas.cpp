// Column-major products of floats, with the checks that cuBLAS documents.

#include <algorithm>

extern "C" const char *cublasGetStatusString(int) { return "invalid value"; }

extern "C" int cublasGemmStridedBatchedEx(
    void *handle, int transposeA, int transposeB, int m, int n, int k,
    const float *alpha, const float *a, int typeA, int lda, long long strideA,
    const float *b, int typeB, int ldb, long long strideB, const float *beta,
    float *c, int typeC, int ldc, long long strideC, int batches, int, int) {
  if (!handle || typeA != 0 || typeB != 0 || typeC != 0 || *beta != 0 ||
      lda < std::max(1, transposeA ? k : m) ||
      ldb < std::max(1, transposeB ? n : k) || ldc < std::max(1, m))
    return 7;
  for (int batch = 0; batch < batches;
       ++batch, a += strideA, b += strideB, c += strideC) {
    for (int i = 0; i < m; ++i) {
      for (int j = 0; j < n; ++j) {
        float sum = 0;
        for (int l = 0; l < k; ++l)
          sum += a[transposeA ? l + i * lda : i + l * lda] *
                 b[transposeB ? j + l * ldb : l + j * ldb];
        c[i + j * ldc] = *alpha * sum;
      }
    }
  }
  return 0;
}

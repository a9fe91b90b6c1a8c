#ifndef XOPT_LIB_RUNTIME_GPU_CUBLAS_H
#define XOPT_LIB_RUNTIME_GPU_CUBLAS_H

#include "xopt/Runtime/Runtime.h"

namespace xopt::cublas {

/// For a host that has no cuBLAS of its own.
std::shared_ptr<void> createHandle();

/// This also gives the handle its default workspace again.
void setStream(void *handle, void *stream);
void setWorkspace(void *handle, void *memory, size_t bytes);

int getMathMode(void *handle);

/// As `Queue::multiply`.
void multiply(void *handle, std::span<const Buffer> buffers);

} // namespace xopt::cublas

#endif // XOPT_LIB_RUNTIME_GPU_CUBLAS_H

#ifndef XOPT_LIB_RUNTIME_CAPI_MODULE_H
#define XOPT_LIB_RUNTIME_CAPI_MODULE_H

#include "xopt/Runtime/Runtime.h"
#include "xopt/xopt.h"

#include <list>
#include <string>

/// A saved file, loaded.
struct XoptModule {
  XoptModule(const char *path, int gpu, XoptAllocator allocator);
  ~XoptModule();

  std::vector<DLManagedTensorVersioned *> run(const DLTensor *inputs,
                                              void *stream) const;

  /// Of all traces together.
  std::vector<std::string> inputNames;
  size_t numResults = 0;

private:
  struct Trace;
  class CallHost;

  std::vector<DLManagedTensorVersioned *>
  run(const Trace &trace, const DLTensor *inputs, void *stream) const;

  /// Its deleter needs `device`, since it may run outside any call.
  std::shared_ptr<void> allocate(xopt::Device &device, int64_t bytes,
                                 void *stream) const;

  XoptAllocator allocator;
  /// The streams that it ran on may be gone by then.
  bool isUnloading = false;
  std::list<Trace> traces;
  /// A cuBLAS handle serves one call at a time.
  mutable std::mutex mutex;
  mutable std::vector<std::shared_ptr<void>> idleHandles;
};

#endif // XOPT_LIB_RUNTIME_CAPI_MODULE_H

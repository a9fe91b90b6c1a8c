/* Runs a file that `torch_xopt.compile(...).save` wrote, without Python.
 *
 * A function that returns a `const char *` returns null on success, and else a
 * message that is valid until the thread's next call. Threads may share a
 * module.
 */

#ifndef XOPT_XOPT_H
#define XOPT_XOPT_H

#include <dlpack/dlpack.h>

#ifdef __cplusplus
extern "C" {
#endif

#define XOPT_API __attribute__((visibility("default")))

typedef struct XoptModule XoptModule;

/* Memory on the module's device, aligned to 16 bytes or more. `release` may
 * come while work on that memory is still queued on `stream`, as
 * `cuMemFreeAsync` allows. Both are called with the device's primary context
 * current. */
typedef struct {
  void *context;
  /* Returns null if there is no memory. */
  void *(*allocate)(void *context, size_t bytes, void *stream);
  void (*release)(void *context, void *data, void *stream);
} XoptAllocator;

/* `gpu` is ignored for a file that was saved for the emulator. */
XOPT_API const char *xoptLoad(const char *path, int gpu,
                              XoptAllocator allocator, XoptModule **module);
/* Its work must be done and its results deleted. What memory it still has is
 * released on the null stream. */
XOPT_API void xoptUnload(XoptModule *module);

/* The inputs are the tensors and integers of the arguments, and the weights. */
XOPT_API size_t xoptCountInputs(const XoptModule *module);
XOPT_API const char *xoptGetInputName(const XoptModule *module, size_t index);
XOPT_API size_t xoptCountResults(const XoptModule *module);

/* Enqueues one call on `stream`, which is a `CUstream`. Each input has strides,
 * and an integer is an int64 tensor on the CPU with no dimension. `results`
 * gets the tensors of the function's result, in order, and the caller deletes
 * each while the stream still exists. */
XOPT_API const char *xoptRun(const XoptModule *module, const DLTensor *inputs,
                             void *stream, DLManagedTensorVersioned **results);

#ifdef __cplusplus
}
#endif

#endif /* XOPT_XOPT_H */

/* Runs what save.py saved, without Python: run FILE ROWS
 *
 * With -DWITH_CUDA and -lcuda it runs on GPU 0, and otherwise on the emulator.
 * docs/serving.md has the commands. */

#include <xopt/xopt.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef WITH_CUDA
#include <cuda.h>

static const DLDevice device = {kDLCUDA, 0};

/* Managed memory keeps the example short. A server would use a pool. */
static void *allocate(void *context, size_t bytes, void *stream) {
  CUdeviceptr data = 0;
  cuMemAllocManaged(&data, bytes, CU_MEM_ATTACH_GLOBAL);
  return (void *)data;
}
static void release(void *context, void *data, void *stream) {
  cuStreamSynchronize(stream);
  cuMemFree((CUdeviceptr)data);
}
static void start(void) {
  CUcontext context;
  cuDevicePrimaryCtxRetain(&context, device.device_id);
  cuCtxPushCurrent(context);
}
static void finish(void) { cuStreamSynchronize(NULL); }
#else
static const DLDevice device = {kDLCPU, 0};

static void *allocate(void *context, size_t bytes, void *stream) {
  return malloc(bytes);
}
static void release(void *context, void *data, void *stream) { free(data); }
static void start(void) {}
static void finish(void) {}
#endif

static void check(const char *error) {
  if (error) {
    fprintf(stderr, "%s\n", error);
    exit(1);
  }
}

/* A matrix of f32 whose row `i` is filled with `i + 1`. */
static DLTensor makeMatrix(int64_t *sizes, int64_t *strides) {
  float *data = allocate(NULL, sizes[0] * sizes[1] * sizeof(float), NULL);
  for (int64_t i = 0; i < sizes[0] * sizes[1]; ++i)
    data[i] = (float)(i / sizes[1] + 1);
  return (DLTensor){data, device, 2, {kDLFloat, 32, 1}, sizes, strides, 0};
}

int main(int argc, char **argv) {
  check(argc == 3 && atoi(argv[2]) > 0 ? NULL : "usage: run FILE ROWS");
  XoptModule *module;
  check(xoptLoad(argv[1], device.device_id,
                 (XoptAllocator){NULL, allocate, release}, &module));
  check(xoptCountInputs(module) == 2 && xoptCountResults(module) == 1
            ? NULL
            : "this is not the file that save.py saves");
  start();

  int64_t inputSizes[] = {atoi(argv[2]), 8}, weightSizes[] = {4, 8};
  int64_t strides[] = {8, 1};
  DLTensor inputs[2];
  for (size_t i = 0; i < 2; ++i) {
    int isWeight = strcmp(xoptGetInputName(module, i), "0.weight") == 0;
    inputs[i] = makeMatrix(isWeight ? weightSizes : inputSizes, strides);
  }

  DLManagedTensorVersioned *result;
  check(xoptRun(module, inputs, NULL, &result));
  finish();
  const DLTensor *y = &result->dl_tensor;
  printf("first row:");
  for (int64_t i = 0; i < y->shape[1]; ++i)
    printf(" %g", ((float *)y->data)[i * y->strides[1]]);
  printf("\n");

  result->deleter(result);
  for (size_t i = 0; i < 2; ++i)
    release(NULL, inputs[i].data, NULL);
  xoptUnload(module);
  return 0;
}

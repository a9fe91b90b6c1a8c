#include "Module.h"

#include <algorithm>

/// No exception may reach C.
static const char *guard(auto body) {
  thread_local std::string message;
  try {
    body();
    return nullptr;
  } catch (const std::exception &error) {
    return (message = error.what()).c_str();
  }
}

const char *xoptLoad(const char *path, int gpu, XoptAllocator allocator,
                     XoptModule **module) {
  return guard([&] { *module = new XoptModule(path, gpu, allocator); });
}

void xoptUnload(XoptModule *module) { delete module; }

size_t xoptCountInputs(const XoptModule *module) {
  return module->inputNames.size();
}

const char *xoptGetInputName(const XoptModule *module, size_t index) {
  return module->inputNames[index].c_str();
}

size_t xoptCountResults(const XoptModule *module) { return module->numResults; }

const char *xoptRun(const XoptModule *module, const DLTensor *inputs,
                    void *stream, DLManagedTensorVersioned **results) {
  return guard(
      [&] { std::ranges::copy(module->run(inputs, stream), results); });
}

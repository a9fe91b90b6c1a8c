#ifndef XOPT_LIB_RUNTIME_SHAREDLIBRARY_H
#define XOPT_LIB_RUNTIME_SHAREDLIBRARY_H

#include "xopt/Runtime/Runtime.h"

#include <string>

#include <dlfcn.h>

namespace xopt {

class SharedLibrary {
public:
  /// Takes the result of `dlopen`. `problem` starts the error if that failed.
  SharedLibrary(void *opened, const std::string &problem)
      : handle(opened, dlclose) {
    if (!opened) {
      const char *cause = dlerror();
      throw Error(cause ? problem + ": " + cause : problem);
    }
  }

  template <typename Function>
  Function get(const std::string &name) const {
    void *symbol = dlsym(handle.get(), name.c_str());
    if (!symbol)
      throw Error(dlerror());
    return reinterpret_cast<Function>(symbol);
  }

private:
  std::unique_ptr<void, int (*)(void *)> handle;
};

} // namespace xopt

#endif // XOPT_LIB_RUNTIME_SHAREDLIBRARY_H

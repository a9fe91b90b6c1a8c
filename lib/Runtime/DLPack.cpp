#include "xopt/Runtime/Runtime.h"

using namespace xopt;

DLManagedTensorVersioned *xopt::toDLPack(Buffer buffer, DLDevice device,
                                         std::shared_ptr<void> owner) {
  struct Managed : DLManagedTensorVersioned {
    Shape shape;
    std::shared_ptr<void> owner;
  };
  auto *managed = new Managed{{}, std::move(buffer.shape), std::move(owner)};
  Shape &shape = managed->shape;
  managed->version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  managed->deleter = [](DLManagedTensorVersioned *self) {
    delete static_cast<Managed *>(self);
  };
  managed->dl_tensor = {buffer.data,
                        device,
                        static_cast<int32_t>(shape.sizes.size()),
                        shape.type->dlpack,
                        shape.sizes.data(),
                        shape.strides.data(),
                        0};
  return managed;
}

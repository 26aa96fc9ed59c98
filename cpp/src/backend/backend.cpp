#include "backend/backend.h"

#include <map>

#include "core/driver.h"

namespace hetu {
namespace {

std::map<int, const Backend*>& gpu_backends() {
  static auto* const backends = new std::map<int, const Backend*>;
  return *backends;
}

}  // namespace

const Primitive kFused{"elementwise"};

const Backend& backend_for(Device device) { return device.is_cpu() ? cpu_backend() : *gpu_backends().at(device.index); }

void register_gpu(int index, Driver* driver, const Backend* backend) {
  register_gpu_driver(index, driver);
  gpu_backends()[index] = backend;
}

}  // namespace hetu

#include "backend/backend.h"

#include <map>

#include "backend/stand_in.h"
#include "core/driver.h"
#include "core/dry_run.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

std::map<int, const Backend*>& gpu_backends() {
  static auto* const backends = new std::map<int, const Backend*>;
  return *backends;
}

const Backend* cpu_stand_in = nullptr;

}  // namespace

const Primitive kFused{"elementwise", PrimitiveKind::Kernel,   kNoGradientRule, pointwise,
                       kMemoryBound,  PrecisionClass::Follows, any_input};
const Primitive kCheckedFused{
    "checked_elementwise", PrimitiveKind::Kernel,   kNoGradientRule, pointwise,
    kMemoryBound,          PrecisionClass::Follows, any_input,       {.explain_fault = explain_integer_fault}};

const Backend& backend_for(Device device) {
  if (device.is_cpu()) return cpu_stand_in != nullptr ? *cpu_stand_in : cpu_backend();
  for (const int index : {device.index, kAbsentGpu}) {
    const auto found = gpu_backends().find(index);
    if (found != gpu_backends().end() && found->second != nullptr) return *found->second;
  }
  fail(ErrorKind::Device, "{} cannot be planned for: {}", device, gpu_absence());
}

std::vector<const Backend*> known_backends() {
  std::vector backends{&backend_for(cpu())};
  for (const auto& [index, backend] : gpu_backends()) {
    if (backend != nullptr && (index != kAbsentGpu || is_dry_run())) backends.push_back(backend);
  }
  return backends;
}

void stand_in_for_cpu(const Backend* backend) { cpu_stand_in = backend; }

void register_gpu(int index, Driver* driver, const Backend* backend) {
  register_gpu_driver(index, driver);
  gpu_backends()[index] = backend;
}

}  // namespace hetu

// cuDNN's backend API. The real library checks each graph, and chooses and compiles its engine for an H100, whose
// properties it gets in place of a handle. Only the execution is a stand-in.
#include "operation_graph.h"

using namespace emulator;

namespace {

using Handle = cudnnBackendDescriptor_t;

constexpr const char* kLibrary = "libcudnn.so.9";

constexpr std::string_view kH100 = R"({
  "deviceName": "emulated H100", "deviceVer": 900, "driverVer": 13000, "cudaDeviceId": 0, "pciDeviceId": 0,
  "isTccDriver": 0, "supportCoopLaunch": 1, "multiProcessorCount": 132, "warpSize": 32, "maxCtasPerSM": 32,
  "maxGridSize": [2147483647, 65535, 65535], "maxThreadsDim": [1024, 1024, 64], "maxBlockSize": [1024, 1024, 64],
  "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "regsPerBlock": 65536, "maxRegistersPerSM": 65536,
  "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448, "maxSharedMemoryPerSM": 233472,
  "reservedSharedMemoryPerBlock": 1024, "oversizedSharedMemoryPerBlock": 0, "totalGlobalMem": 85017755648,
  "l2CacheSize": 52428800, "memoryBusWidth": 5120, "smClockRateKHz": 1980000, "memClockRateKHz": 2619000})";

std::map<Handle, std::shared_ptr<Descriptor>>& descriptors() {
  static auto* const all = new std::map<Handle, std::shared_ptr<Descriptor>>;
  return *all;
}

const std::shared_ptr<Descriptor>& noted(Handle handle) {
  const auto found = descriptors().find(handle);
  expect(found != descriptors().end(), "the descriptor was never created, or has been destroyed");
  return found->second;
}

cudnnStatus_t describe_h100(Handle properties) {
  return HETU_REAL(kLibrary, cudnnBackendSetAttribute)(properties, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                                       CUDNN_TYPE_CHAR, std::ssize(kH100), kH100.data());
}

Handle h100() {
  static void* const kProperties = [] {
    Handle properties = nullptr;
    expect(HETU_REAL(kLibrary, cudnnBackendCreateDescriptor)(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &properties) ==
                   CUDNN_STATUS_SUCCESS &&
               describe_h100(properties) == CUDNN_STATUS_SUCCESS &&
               HETU_REAL(kLibrary, cudnnBackendFinalize)(properties) == CUDNN_STATUS_SUCCESS,
           "cuDNN does not take the properties of an H100");
    return properties;
  }();
  return kProperties;
}

size_t size_of(cudnnBackendAttributeType_t type) {
  switch (type) {
    case CUDNN_TYPE_BOOLEAN:
    case CUDNN_TYPE_CHAR: return 1;
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_DOUBLE:
    case CUDNN_TYPE_VOID_PTR: return 8;
    default: return 4;
  }
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, Handle* handle) {
  const Call call;
  const cudnnStatus_t status = HETU_REAL(kLibrary, cudnnBackendCreateDescriptor)(type, handle);
  if (status == CUDNN_STATUS_SUCCESS) descriptors()[*handle] = std::make_shared<Descriptor>(Descriptor{type});
  return status;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(Handle handle) {
  const Call call;
  descriptors().erase(handle);
  return HETU_REAL(kLibrary, cudnnBackendDestroyDescriptor)(handle);
}

cudnnStatus_t cudnnBackendSetAttribute(Handle handle, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count, const void* elements) {
  const Call call;
  Descriptor& descriptor = *noted(handle);
  if (type == CUDNN_TYPE_HANDLE) context_of(*static_cast<const cudnnHandle_t*>(elements));
  if (name == CUDNN_ATTR_DEVICEPROP_DEVICE_ID || name == CUDNN_ATTR_DEVICEPROP_HANDLE) return describe_h100(handle);
  if (type == CUDNN_TYPE_HANDLE) return CUDNN_STATUS_SUCCESS;
  const cudnnStatus_t status = HETU_REAL(kLibrary, cudnnBackendSetAttribute)(handle, name, type, count, elements);
  if (status != CUDNN_STATUS_SUCCESS || count == 0) return status;
  if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    descriptor.values[name].assign(static_cast<const char*>(elements), static_cast<size_t>(count) * size_of(type));
    return status;
  }
  descriptor.children[name].clear();
  for (Handle element : std::span(static_cast<const Handle*>(elements), static_cast<size_t>(count))) {
    const Descriptor::Shared& child = descriptor.children[name].emplace_back(noted(element));
    if (child->type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) descriptor.graph = child;
    else if (child->graph) descriptor.graph = child->graph;
  }
  return status;
}

cudnnStatus_t cudnnBackendGetAttribute(Handle handle, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t requested, int64_t* returned,
                                       void* elements) {
  const Call call;
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR && elements != nullptr) {
    for (Handle result : std::span(static_cast<Handle*>(elements), static_cast<size_t>(requested)))
      noted(result)->graph = noted(handle)->graph;
  }
  return HETU_REAL(kLibrary, cudnnBackendGetAttribute)(handle, name, type, requested, returned, elements);
}

cudnnStatus_t cudnnBackendFinalize(Handle handle) {
  static const auto* const kTargets = new std::map<cudnnBackendDescriptorType_t, cudnnBackendAttributeName_t>{
      {CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP},
      {CUDNN_BACKEND_ENGINE_DESCRIPTOR, CUDNN_ATTR_ENGINE_DEVICEPROP},
      {CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP}};
  const Call call;
  const auto target = kTargets->find(noted(handle)->type);
  if (target != kTargets->end()) {
    if (has_quirk("no-engines")) return CUDNN_STATUS_NOT_SUPPORTED;
    if (unsafe_during_capture() != cudaSuccess) return CUDNN_STATUS_INTERNAL_ERROR;
    Handle properties = h100();
    const cudnnStatus_t status = HETU_REAL(kLibrary, cudnnBackendSetAttribute)(
        handle, target->second, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, static_cast<const void*>(&properties));
    if (status != CUDNN_STATUS_SUCCESS) return status;
  }
  return HETU_REAL(kLibrary, cudnnBackendFinalize)(handle);
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, Handle plan, Handle variant_pack) {
  const Call call;
  int64_t bytes = 0;
  const cudnnStatus_t status = HETU_REAL(kLibrary, cudnnBackendGetAttribute)(
      plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, nullptr, &bytes);
  if (status != CUDNN_STATUS_SUCCESS) return status;
  const Descriptor& pack = *noted(variant_pack);
  const auto run = std::make_shared<const GraphRun>(noted(plan)->graph, pack);
  // No alignment is documented for it, and NVIDIA's own front end passes what follows an array of floats.
  const Access scratch = operand("the workspace", pack.get<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE),
                                 static_cast<size_t>(bytes), alignof(float), true);
  std::vector<Access> accesses = run->accesses();
  accesses.push_back(scratch);
  return enqueue(handle, accesses, [=] {
    scribble(scratch);
    run->compute();
  });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

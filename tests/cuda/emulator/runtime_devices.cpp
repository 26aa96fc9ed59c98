// The stand-ins for the runtime's calls about devices, errors and memory. Each device is an H100 with less memory.
#include <cuda.h>

#include <cstring>
#include <utility>

#include "streams.h"

using namespace emulator;

namespace {

bool exists(int device) { return device >= 0 && device < device_count(); }
int major_capability() { return has_quirk("old-gpu") ? 7 : 9; }

CUresult current_context(CUcontext* context) {
  *context = this_thread().has_context ? reinterpret_cast<CUcontext>(&this_thread()) : nullptr;
  return CUDA_SUCCESS;
}

cudaError_t allocate_on(int device, void** address, size_t bytes) {
  if (const cudaError_t status = unsafe_during_capture()) return status;
  this_thread().has_context = true;
  *address = bytes > 0 ? allocate(bytes, device) : nullptr;
  return report(bytes > 0 && *address == nullptr ? cudaErrorMemoryAllocation : cudaSuccess);
}

// Freeing "may" wait for the device, so nothing can count on that.
cudaError_t free_block(void* address, bool pinned) {
  if (const cudaError_t status = unsafe_during_capture(); status != cudaSuccess || address == nullptr) return status;
  const Block* block = block_of(address);
  expect(block != nullptr && block->whole.data == address && (block->device == Block::kPinned) == pinned,
         "the matching call did not allocate this address");
  expect(!block->freed, "memory is freed twice");
  for (const Stream* stream : Stream::active()) {
    if (const char* user = stream->user_of(block->whole))
      expect(false, "memory is freed while {} may still use it", user);
  }
  release(*block);
  return cudaSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaGetLastError() { return std::exchange(this_thread().last_error, cudaSuccess); }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (has_quirk("no-driver")) return report(cudaErrorInsufficientDriver);
  *count = device_count();
  return report(*count > 0 ? cudaSuccess : cudaErrorNoDevice);
}

cudaError_t cudaGetDevice(int* device) {
  *device = this_thread().device;
  return report(is_forked_child() ? cudaErrorInitializationError : cudaSuccess);
}

cudaError_t cudaSetDevice(int device) {
  if (is_forked_child()) return report(cudaErrorInitializationError);
  expect(!this_thread().in_host_function, "a host function may not call CUDA");
  if (!exists(device)) return report(cudaErrorInvalidDevice);
  this_thread().device = device;
  this_thread().has_context = true;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  const Call call;
  if (!exists(device)) return report(cudaErrorInvalidDevice);
  expect(attribute == cudaDevAttrComputeCapabilityMajor || attribute == cudaDevAttrComputeCapabilityMinor,
         "this attribute is not emulated");
  *value = attribute == cudaDevAttrComputeCapabilityMajor ? major_capability() : 0;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (!exists(device)) return report(cudaErrorInvalidDevice);
  *properties = {
      .name = "emulated H100", .totalGlobalMem = kDeviceBytes, .major = major_capability(), .multiProcessorCount = 132};
  properties->uuid.bytes[0] = static_cast<char>(device + 1);
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function, unsigned /*version*/,
                                             unsigned long long /*flags*/, cudaDriverEntryPointQueryResult* found) {
  *function = std::string_view(symbol) == "cuCtxGetCurrent" ? reinterpret_cast<void*>(current_context) : nullptr;
  if (found != nullptr)
    *found = *function != nullptr ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** address, size_t bytes) {
  const Call call;
  return allocate_on(this_thread().device, address, bytes);
}

cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned /*flags*/) {
  const Call call;
  return allocate_on(Block::kPinned, address, bytes);
}

cudaError_t cudaFree(void* address) {
  const Call call;
  return free_block(address, false);
}

cudaError_t cudaFreeHost(void* address) {
  const Call call;
  return free_block(address, true);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  const Call call;
  const Block* block = block_of(address);
  *attributes = {.type = cudaMemoryTypeUnregistered};
  if (block == nullptr) return cudaSuccess;
  expect(!block->freed, "memory is used after it was freed");
  attributes->type = block->device == Block::kPinned ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
  attributes->device = std::max(block->device, 0);
  return cudaSuccess;
}

// Even ordinary host memory is read and written only when the stream gets there: CUDA does not promise more.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  const Call call;
  if (bytes == 0) return cudaSuccess;
  const bool from_device = kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice;
  const bool to_device = kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice;
  expect(kind == cudaMemcpyDefault || (is_on_device(from) == from_device && is_on_device(to) == to_device),
         "the pointers do not match the direction of the copy");
  const std::vector<Access> accesses{{from, bytes}, {to, bytes, true}};
  expect_apart(accesses);
  return Stream::of(stream).enqueue({accesses, [=] { return std::memcpy(to, from, bytes) != nullptr; }});
}

cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t stream) {
  const Call call;
  if (bytes == 0) return cudaSuccess;
  return enqueue(stream, {operand("the target", data, bytes, 1, true)}, [=] { std::memset(data, value, bytes); });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

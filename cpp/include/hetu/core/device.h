#pragma once

#include <cstdint>
#include <string>

namespace hetu {

enum class DeviceKind : uint8_t { Cpu = 1, Gpu = 2 };

/// The name of a device of this host. Naming one that is absent is harmless; using it throws.
struct Device {
  DeviceKind kind = DeviceKind::Cpu;
  int index = 0;

  bool is_cpu() const { return kind == DeviceKind::Cpu; }
  bool operator==(const Device&) const = default;
  std::string str() const;
};

constexpr Device cpu(int index = 0) { return {DeviceKind::Cpu, index}; }
constexpr Device gpu(int index = 0) { return {DeviceKind::Gpu, index}; }

/// The device that does the work of `named`: every CPU is `cpu(0)`, and `HETU_DEVICE_MAP` redirects GPUs.
/// Throws, with the reason, if that device cannot be used.
Device resolve_device(Device named);

bool cuda_available();

/// `gpu(0)` if there is one, else `cpu(0)`.
Device default_device();

}  // namespace hetu

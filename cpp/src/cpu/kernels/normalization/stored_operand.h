#pragma once

#include "cpu/half_precision.h"
#include "cpu/kernels/kernels.h"
#include "cpu/simd/half_routines.h"
#include "cpu/simd/stored.h"

namespace hetu::cpu_kernels {

/// An argument of a kernel that computes in T, which may lie in half precision. Positions count elements.
template <class T>
class StoredOperand {
 public:
  /// One that is absent.
  StoredOperand() = default;

  static StoredOperand input(const KernelSpec& spec, size_t number) {
    return number < spec.inputs.size() ? StoredOperand(number, spec.inputs[number].dtype()) : StoredOperand();
  }

  static StoredOperand first_output(const KernelSpec& spec) { return {spec.inputs.size(), spec.outputs[0].dtype()}; }

  simd::StoredFloats at(const Launch& launch, int64_t place) const {
    if (element_bytes_ == 0) return {};
    return {launch.get<char>(argument_) + place * element_bytes_, format_};
  }

  /// Its elements as T: where they are, or widened in `tile`.
  const T* read(const Launch& launch, int64_t place, int64_t count, T* tile) const {
    if (widen_ != nullptr) widen_(tile, at(launch, place).data, count);
    return target(launch, place, tile);
  }

  /// Where to put results, before `commit`.
  T* target(const Launch& launch, int64_t place, T* tile) const {
    return narrow_ != nullptr ? tile : static_cast<T*>(at(launch, place).data);
  }

  void commit(const Launch& launch, int64_t place, int64_t count, const T* tile) const {
    if (narrow_ != nullptr) narrow_(at(launch, place).data, tile, count);
  }

 private:
  StoredOperand(size_t argument, DType dtype)
      : argument_(argument), element_bytes_(static_cast<int64_t>(size_of(dtype))) {
    if (!is_half(dtype)) return;
    const simd::HalfRoutines& routines = simd::half_routines();
    const bool brain = dtype == DType::BFloat16;
    format_ = brain ? simd::FloatFormat::BFloat16 : simd::FloatFormat::Float16;
    widen_ = brain ? routines.from_bfloat16 : routines.from_float16;
    narrow_ = brain ? routines.to_bfloat16 : routines.to_float16;
  }

  size_t argument_ = 0;
  int64_t element_bytes_ = 0;
  simd::FloatFormat format_ = simd::FloatFormat::Float32;
  simd::HalfRoutines::Convert widen_ = nullptr;
  simd::HalfRoutines::Convert narrow_ = nullptr;
};

/// As `for_dtype`, for a kernel that takes its large operands as `StoredOperand`s. Its `small` inputs are seldom in
/// half precision, and then all operands are widened for it.
template <class Prepare>
Prepared for_stored_operands(const KernelSpec& spec, std::span<const View> small, const Prepare& prepare) {
  return std::ranges::any_of(small, is_half, &View::dtype) ? prepare_widened(spec) : for_dtype(spec, prepare);
}

}  // namespace hetu::cpu_kernels

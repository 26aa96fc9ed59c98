// cuDNN's fused attention, behind its front end. That is slow to compile, so this includes nothing of Hetu's.
#pragma once

#include <cudnn.h>

#include <array>
#include <cstdint>
#include <memory>
#include <string>

namespace hetu::cuda {

/// A plan knows no address, so all layers and steps with one description can share it.
class AttentionGraph {
 public:
  /// The tensors. `LogSums` are float32, the lengths int32, and the seed and its offset int64.
  enum Role : uint8_t { Q, K, V, Out, Gradient, Dq, Dk, Dv, LogSums, Bias, QueryLengths, KeyLengths, Seed, Offset };
  static constexpr size_t kRoles = Offset + 1;

  struct Tensor {
    std::array<int64_t, 4> extents{};  ///< Zeros if the graph has none such.
    std::array<int64_t, 4> strides{};

    explicit operator bool() const { return extents[0] > 0; }
    bool operator==(const Tensor&) const = default;
  };

  /// Of the backward pass, if it has a `Gradient`.
  struct Description {
    std::array<Tensor, kRoles> tensors;
    bool is_bfloat16 = false;
    bool causal = false;  ///< The last query sees the last key.
    float scale = 1;
    float drop_rate = 0;
    bool compiles = true;  ///< If not, it only asks whether there is an engine.

    bool operator==(const Description&) const = default;
  };

  AttentionGraph(const Description& description, cudnnHandle_t handle);
  ~AttentionGraph();

  /// Returns cuDNN's complaint, or nothing.
  std::string execute(cudnnHandle_t handle, const std::array<void*, kRoles>& addresses, void* workspace) const;

  const Description description;
  std::string refusal;  ///< Empty if there is a plan.
  int64_t workspace_bytes = 0;

 private:
  struct Plan;
  std::unique_ptr<Plan> plan_;
};

}  // namespace hetu::cuda

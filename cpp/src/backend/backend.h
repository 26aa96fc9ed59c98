// What a device implements to run plans, beside its Driver. It may be asynchronous and have memory of its own.
#pragma once

#include <limits>
#include <span>

#include "backend/program.h"
#include "backend/view.h"
#include "hetu/core/stream.h"

namespace hetu {

/// One use of a primitive. It is valid only during the call that it is passed to.
struct KernelSpec {
  const Primitive& primitive;
  const Attributes& attributes;
  const Program* program;
  std::span<const View> inputs;
  std::span<const View> outputs;  ///< At least one is not empty. Inputs may be.
  int threads;
  bool tf32 = false;  ///< Whether float32 products may round their operands to 10 bits.
};

/// The word in a device's memory where a kernel records bad data. The run is then refused before any state is written.
struct Fault {
  static constexpr int64_t kNone = -1;
  static constexpr int kMemberShift = 32;  ///< Above a step's number is that of its member, if it has any.
  static constexpr int64_t kNotANumber = kFaultyNumber;

  int64_t step = kNone;
  int64_t id = 0;
};

/// The memory of one launch. The list of arguments is overwritten once `launch` returns.
struct Launch {
  /// The first element of each input, then of each output. For a sparse input, a CsrMatrix on the host whose
  /// arrays are on the device.
  std::span<void* const> arguments;
  void* workspace = nullptr;
  Fault* fault = nullptr;
  int64_t step = 0;
  Stream* stream = nullptr;  ///< Null on the CPU, whose kernels run on the calling thread.

  template <class T>
  T* get(size_t argument) const {
    return static_cast<T*>(arguments[argument]);
  }
};

/// The bytes that one launch reads and writes in its device's memory.
struct KernelTraffic {
  std::optional<size_t> operands;  ///< By default each counts once, and a table as the rows that ids name.
  size_t extra = 0;                ///< Further passes over the operands, and all writes and reads of the workspace.
  size_t casts = 0;                ///< The part of those two that only converts between dtypes.
  size_t sent = 0;                 ///< To other processes.
};

/// Whose code a kernel runs, and at what cost, as explanations show it.
struct Implementation {
  std::string name = "Hetu";
  std::string fallback;  ///< If it stands in for a library's faster kernel, why that was not used.
  KernelTraffic traffic;
};

/// A primitive prepared for fixed types and strides. Launching allocates nothing, and several runs may do it at once.
/// Unless an argument is sparse, a launch may be recorded and replayed: what it queues depends on the addresses alone.
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual void launch(const Launch& launch) const = 0;

  size_t workspace_bytes = 0;
  Implementation implementation;
};

/// What a device's matmul kernels can do along the way, and so what the passes fold into them.
struct MatmulForms {
  size_t addends = 1;
  bool gate = false;
  bool column_sums = false;
  bool across_reshapes = false;  ///< Whether it pays to fold what follows once the rows have regained their axes.
  bool joins_operands = false;   ///< Whether a sum of matmuls can gain by being one, of concatenated operands.
  bool gelu = false;             ///< In half precision: the tanh form, and its gradient.
};

/// An optional pass that emits what only one back end has kernels for. It leaves other devices' instructions alone.
struct Rewrite {
  enum class Stage : uint8_t { BeforeMatmulFusion, AfterMatmulFusion, AfterCasts };

  std::string_view name;
  Stage stage;
  void (*run)(Graph& graph);
};

class Backend {
 public:
  virtual ~Backend() = default;

  /// If not, the primitive is decomposed.
  virtual bool has_kernel(const Primitive& /*primitive*/) const { return true; }

  /// The planner copies an input that lies otherwise. Off the CPU, row-major and channels-last ones start on 16 bytes.
  virtual Layout input_layout(const Primitive& primitive, size_t input) const = 0;
  virtual Layout output_layout(const Primitive& primitive, size_t output) const = 0;

  virtual std::unique_ptr<Kernel> prepare(const KernelSpec& spec) const = 0;

  virtual std::span<const Rewrite> rewrites() const { return {}; }
  virtual MatmulForms matmul_forms(DType /*dtype*/) const { return {}; }

  /// Whether several of its kernels for `primitive` gain by running side by side, on one thread of the host each.
  virtual bool batches(const Primitive& /*primitive*/) const { return false; }

  /// Whether its kernel takes any mixture of float32 and half-precision operands.
  virtual bool mixes_precisions(const Primitive& /*primitive*/) const { return false; }

  /// Names and values that say what it computes with.
  virtual std::vector<std::pair<std::string, std::string>> describe() const = 0;
};

const Backend& cpu_backend();

/// The back end of a device that `resolve_device` returned.
const Backend& backend_for(Device device);

/// The CPU's and those of the GPUs that have been found so far.
std::vector<const Backend*> known_backends();

class Driver;

/// Makes `gpu(index)` usable, or absent again if both are null. Call it before any other thread uses Hetu.
void register_gpu(int index, Driver* driver, const Backend* backend);

}  // namespace hetu

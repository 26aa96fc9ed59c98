// What every generator of CUDA source needs: the prelude, and the text of a program's operations.
#pragma once

#include <string>

#include "backend/program.h"

namespace hetu::gpu_kernels {

/// The type of a dtype's elements in generated source.
const char* element_of(DType dtype);

/// The function as an expression in `a`, `b` and `c`.
const char* formula_of(Elementwise function, DType dtype);

/// The start of a source that computes in `dtype`. It opens the namespace `generated`, which the caller closes before
/// the kernel `fused`. It has the fixed-width integers; all of element_types.h, integer_math.h, philox.h, packs.cuh and
/// divider.h; `T`, the type of `dtype`; and the functions of `T` that formulas call. Its
/// `draw_pack<W>(seed, step, number, index, distance)` gives the elements `index + lane * distance` of a
/// `kRandomUniform`.
std::string prelude_source(DType dtype);

/// Statements that define `v<i>` for each operation, from the `const T v<i>` of the inputs and constants. A checked
/// operation calls `record_fault(detail)`, which the caller provides.
std::string operations_source(const Program& program);

/// The function `void name(const T* in, T* out)`, which computes one element of each output, with the constants as
/// literals. No operation may be checked.
std::string function_source(const Program& program, std::string_view name);

}  // namespace hetu::gpu_kernels

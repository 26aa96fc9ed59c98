// Products that leave out the rows of zeros at the end of a factor, such as the free places of an expert's queue.
#pragma once

#include "cpu/simd/matmul/gemm_routines.h"

namespace hetu::cpu_kernels {

/// As `routines.multiply`. It leaves out no zero that meets an infinity or a NaN.
void multiply_filled_rows(const simd::GemmRoutines& routines, const simd::Gemm& gemm, float* scratch);

/// As `routines.scratch_size`, for however many rows are left out.
int64_t scratch_for_filled_rows(const simd::GemmRoutines& routines, const simd::Gemm& gemm);

}  // namespace hetu::cpu_kernels

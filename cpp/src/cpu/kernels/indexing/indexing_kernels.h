// More kernels that work with indices.
#pragma once

#include "cpu/kernels/indexing/work_shares.h"
#include "cpu/simd/indexing/row_routines.h"

namespace hetu::cpu_kernels {

inline constexpr int64_t kNoRow = -1;

Prepared prepare_element_ids(const KernelSpec& spec);
Prepared prepare_iota(const KernelSpec& spec);
Prepared prepare_assign_bags(const KernelSpec& spec);
Prepared prepare_bag_starts(const KernelSpec& spec);
Prepared prepare_sum_bags(const KernelSpec& spec);
Prepared prepare_gather_along(const KernelSpec& spec);
Prepared prepare_scatter_along(const KernelSpec& spec);
Prepared prepare_hash_ids(const KernelSpec& spec);
Prepared prepare_hash_strings(const KernelSpec& spec);
Prepared prepare_argsort(const KernelSpec& spec);
Prepared prepare_cumsum(const KernelSpec& spec);
Prepared prepare_update_rows(const KernelSpec& spec);

Prepared prepare_csr_matmul(const KernelSpec& spec);
Prepared prepare_check_ids(const KernelSpec& spec);
Prepared prepare_gather_rows(const KernelSpec& spec);
Prepared prepare_dot_rows(const KernelSpec& spec);
Prepared prepare_scatter_rows(const KernelSpec& spec);
Prepared prepare_merge_rows(const KernelSpec& spec);
Prepared prepare_assign_rows(const KernelSpec& spec);
Prepared prepare_one_hot(const KernelSpec& spec);

}  // namespace hetu::cpu_kernels

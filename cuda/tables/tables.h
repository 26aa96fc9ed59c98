// The kernels that read and update tables by ids. Each also takes the operands of several tables, one set after
// another, and then serves them all in its launches.
#pragma once

#include "backend/kernel_support.h"

namespace hetu::gpu_kernels {

/// As many sets as the parameters of one launch hold.
inline constexpr size_t kMostTables = 32;

/// (table, ids, the place where each bag starts, perhaps weights) to the sum of each bag's rows. The table and the sums
/// are matrices, and the others vectors. The ids are checked, and the places need not be.
extern const Primitive kSumOfBags;

Prepared prepare_gather_rows(const KernelSpec& spec);
Prepared prepare_sum_of_bags(const KernelSpec& spec);

/// Its ids, sources and weights are vectors.
Prepared prepare_update_rows(const KernelSpec& spec);

// These take one table.
Prepared prepare_assign_rows(const KernelSpec& spec);
Prepared prepare_scatter_rows(const KernelSpec& spec);
Prepared prepare_merge_rows(const KernelSpec& spec);

}  // namespace hetu::gpu_kernels

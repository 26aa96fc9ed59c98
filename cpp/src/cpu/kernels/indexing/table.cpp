#include "cpu/kernels/indexing/indexing_kernels.h"
#include "cpu/rewrite/fused_rows.h"
#include "primitives/along_axis.h"
#include "primitives/ordering.h"
#include "primitives/primitives.h"
#include "primitives/tables/embedding.h"

namespace hetu::cpu_kernels {

KernelList indexing_kernels() {
  using enum Layout;
  return {
      {&kCheckIds, prepare_check_ids},
      {&kCheckIndices, prepare_check_ids},
      {&kCheckNaturals, prepare_check_ids},
      {&kCheckUnsigned, prepare_check_ids},
      {&kIota, prepare_iota},
      {&kElementIds, prepare_element_ids},
      {&kHashIds, prepare_hash_ids},
      {&kHashStrings, prepare_hash_strings},
      {&kOneHot, prepare_one_hot},
      {&kGatherRows, prepare_gather_rows, {RowMajor}, {Rows}},
      {&kDotRows, prepare_dot_rows},
      {&kAssignRows, prepare_assign_rows},
      {&kScatterRows, prepare_scatter_rows},
      {&kMergeRows, prepare_merge_rows, {RowMajor, Rows, RowMajor}},
      {&kUpdateRows, prepare_update_rows, {RowMajor, Any, RowMajor}},
      {&kGatherAlong, prepare_gather_along, {RowMajor, Any}},
      {&kScatterAlong, prepare_scatter_along, {Any, RowMajor}},
      {&kAssignBags, prepare_assign_bags},
      {&kBagStarts, prepare_bag_starts},
      {&kSumBags, prepare_sum_bags, {RowMajor}, {Rows}},
      {&kArgsort, prepare_argsort},
      {&kCumsum, prepare_cumsum},
      {&kCsrMatmul, prepare_csr_matmul},
      {&kCsrMatmulRelu, prepare_csr_matmul},
  };
}

}  // namespace hetu::cpu_kernels

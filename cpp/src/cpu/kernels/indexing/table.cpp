#include "cpu/kernels/indexing/indexing_kernels.h"
#include "cpu/rewrite/fused_rows.h"
#include "primitives/along_axis.h"
#include "primitives/embedding.h"
#include "primitives/ordering.h"
#include "primitives/primitives.h"

namespace hetu::cpu_kernels {

KernelList indexing_kernels() {
  using enum Layout;
  return {
      {&kCsrMatmul, prepare_csr_matmul},     {&kCheckIds, prepare_check_ids},
      {&kGatherRows, prepare_gather_rows},   {&kScatterRows, prepare_scatter_rows},
      {&kMergeRows, prepare_merge_rows},     {&kAssignRows, prepare_assign_rows},
      {&kOneHot, prepare_one_hot},           {&kCheckIndices, prepare_check_ids},
      {&kElementIds, prepare_element_ids},   {&kIota, prepare_iota},
      {&kCheckNaturals, prepare_check_ids},  {&kCheckUnsigned, prepare_check_ids},
      {&kAssignBags, prepare_assign_bags},   {&kHashIds, prepare_hash_ids},
      {&kArgsort, prepare_argsort},          {&kCumsum, prepare_cumsum},
      {&kCsrMatmulRelu, prepare_csr_matmul}, {&kUpdateRows, prepare_update_rows, {RowMajor, Any}},
  };
}

}  // namespace hetu::cpu_kernels

#include "cpu/indexing_kernels.h"
#include "ops/along_axis.h"
#include "ops/embedding.h"
#include "ops/fused_rows.h"
#include "ops/ordering.h"

namespace hetu::cpu_kernels {

KernelList indexing_kernels() {
  return {
      {&kCsrMatmul, prepare_csr_matmul},
      {&kCheckIds, prepare_check_ids},
      {&kGatherRows, prepare_gather_rows},
      {&kScatterRows, prepare_scatter_rows},
      {&kMergeRows, prepare_merge_rows},
      {&kAssignRows, prepare_assign_rows},
      {&kOneHot, prepare_one_hot},
      {&kCheckIndices, prepare_check_ids},
      {&kElementIds, prepare_element_ids},
      {&kIota, prepare_iota},
      {&kCheckNaturals, prepare_check_ids},
      {&kAssignBags, prepare_assign_bags},
      {&kHashIds, prepare_hash_ids},
      {&kArgsort, prepare_argsort},
      {&kCumsum, prepare_cumsum},
      {&kCsrMatmulRelu, prepare_csr_matmul},
      {&kUpdateRows, prepare_update_rows, {Layout::RowMajor, Layout::Any}},
  };
}

}  // namespace hetu::cpu_kernels

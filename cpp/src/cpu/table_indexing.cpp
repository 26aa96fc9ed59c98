#include "cpu/indexing_kernels.h"
#include "ops/along_axis.h"

namespace hetu::cpu_kernels {

KernelList indexing_kernels() {
  return {
      {&kCsrMatmul, prepare_csr_matmul},   {&kCheckIds, prepare_check_ids},
      {&kGatherRows, prepare_gather_rows}, {&kScatterRows, prepare_scatter_rows},
      {&kMergeRows, prepare_merge_rows},   {&kAssignRows, prepare_assign_rows},
      {&kOneHot, prepare_one_hot},         {&kCheckIndices, prepare_check_ids},
      {&kElementIds, prepare_element_ids}, {&kIota, prepare_iota},
  };
}

}  // namespace hetu::cpu_kernels

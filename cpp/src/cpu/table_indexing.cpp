#include "cpu/kernels.h"
#include "ops/primitives.h"

namespace hetu::cpu_kernels {

KernelList indexing_kernels() {
  return {
      {&kCsrMatmul, prepare_csr_matmul},     {&kCheckIds, prepare_check_ids},   {&kGatherRows, prepare_gather_rows},
      {&kScatterRows, prepare_scatter_rows}, {&kMergeRows, prepare_merge_rows}, {&kAssignRows, prepare_assign_rows},
      {&kOneHot, prepare_one_hot},
  };
}

}  // namespace hetu::cpu_kernels

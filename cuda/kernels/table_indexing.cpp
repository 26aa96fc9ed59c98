#include "kernels/kernels.h"
#include "ops/primitives.h"

namespace hetu::gpu_kernels {

KernelList indexing_kernels([[maybe_unused]] const Libraries& libraries) {
  using enum Layout;
  return {
      {&kCsrMatmul, libraries.csr_matmul},   {&kCheckIds, prepare_check_ids},   {&kGatherRows, prepare_gather_rows},
      {&kScatterRows, prepare_scatter_rows}, {&kMergeRows, prepare_merge_rows}, {&kAssignRows, prepare_assign_rows},
      {&kOneHot, prepare_one_hot},
  };
}

}  // namespace hetu::gpu_kernels

#include "kernels/indexing_kernels.h"
#include "ops/along_axis.h"

namespace hetu::gpu_kernels {

KernelList indexing_kernels([[maybe_unused]] const Libraries& libraries) {
  using enum Layout;
  return {
      {&kCsrMatmul, libraries.csr_matmul}, {&kCheckIds, prepare_check_ids},
      {&kGatherRows, prepare_gather_rows}, {&kScatterRows, prepare_scatter_rows},
      {&kMergeRows, prepare_merge_rows},   {&kAssignRows, prepare_assign_rows},
      {&kOneHot, prepare_one_hot},         {&kCheckIndices, prepare_check_ids},
      {&kElementIds, prepare_element_ids}, {&kIota, prepare_iota},
  };
}

}  // namespace hetu::gpu_kernels

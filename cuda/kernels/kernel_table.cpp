#include "kernels/kernels.h"

namespace hetu::gpu_kernels {

KernelList kernel_table(const Libraries& libraries) {
  KernelList table;
  for (const auto family :
       {math_kernels, indexing_kernels, attention_kernels, images_kernels, products_kernels, training_kernels}) {
    for (const TableBackend::Entry& entry : family(libraries)) table.push_back(entry);
  }
  return table;
}

}  // namespace hetu::gpu_kernels

#include "hetu/runtime/build_info.h"

#include <algorithm>

#include "backend/backend.h"
#include "backend/transport.h"
#include "core/driver.h"
#include "hetu/core/settings.h"

namespace hetu {

std::vector<std::pair<std::string, std::string>> build_info() {
  std::vector<std::pair<std::string, std::string>> info{
      {"Hetu", std::string(version())}, {"Compiler", HETU_COMPILER}, {"Threads", std::to_string(num_threads())}};
  for (const auto& entry : cpu_backend().describe()) info.push_back(entry);
  info.emplace_back("MPI", comm::describe_transport());
  info.emplace_back("NCCL", comm::describe_device_library());
  info.emplace_back("GPU",
                    cuda_available() ? message("{} usable", gpu_indices().size()) : "unavailable: " + gpu_absence());
  for (const int index : gpu_indices()) {
    for (const auto& entry : backend_for(gpu(index)).describe()) {
      if (std::ranges::find(info, entry) == info.end()) info.push_back(entry);
    }
  }
  return info;
}

}  // namespace hetu

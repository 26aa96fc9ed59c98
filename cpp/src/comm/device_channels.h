// What the end of a job must do to the channels of the devices' libraries, and to the recordings that use them.
#pragma once

#include "backend/transport.h"
#include "core/driver.h"

namespace hetu::comm {

/// From now on `abort_device_channels` reaches it.
void list_device_channel(DeviceChannel& channel);

void abort_device_channels();

/// A recording that lasts until it is dropped, or until the channels are released.
std::unique_ptr<Recording> tie_to_channels(std::unique_ptr<Recording> recording);

/// Call it before closing them. NCCL waits for the graphs that use a communicator, and executors may outlive the job.
void release_device_channels();

}  // namespace hetu::comm

// Messages from a GPU's memory. The sender keeps a copy there, and moves it once the receiver asks for it.
//
// A send that was queued any sooner would occupy the GPU until the receiver came. Whatever waits for the whole device,
// as freeing memory or loading a kernel does, could then deadlock two ranks that both send first.
#pragma once

#include "comm/job.h"

namespace hetu::comm {

/// Not zero if the device has a library. See `DeviceLibrary::identity`.
uint64_t place_of(Device device);

/// Announces a copy of `tensor`, whose device has a place.
void offer_message(Job& job, int receiver, Envelope envelope, const Tensor& tensor, const std::string& what);

/// Asks for the message that `offer` announces. True if it has then come through the devices' library. Otherwise it is
/// on its way through the transport.
bool fetch_message(Job& job, int sender, const Envelope& offer, const Tensor& tensor, const std::string& what);

/// For the end of the job, when no rank communicates any more.
void close_message_channels(Job& job, const std::string& what);

}  // namespace hetu::comm

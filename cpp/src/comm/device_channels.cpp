#include "comm/device_channels.h"

#include <mutex>
#include <set>
#include <vector>

namespace hetu::comm {
namespace {

struct OpenChannels {
  std::mutex mutex;
  std::vector<DeviceChannel*> channels;
  std::set<std::unique_ptr<Recording>*> recordings;
};

OpenChannels& open_channels() {
  static auto* const only = new OpenChannels;
  return *only;
}

class TiedRecording final : public Recording {
 public:
  explicit TiedRecording(std::unique_ptr<Recording> recording) : recording_(std::move(recording)) {
    const std::scoped_lock lock(open_channels().mutex);
    open_channels().recordings.insert(&recording_);
  }
  TiedRecording(const TiedRecording&) = delete;
  TiedRecording& operator=(const TiedRecording&) = delete;

  ~TiedRecording() override {
    const std::scoped_lock lock(open_channels().mutex);
    open_channels().recordings.erase(&recording_);
  }

  // A meeting comes first, which fails once the job has ended.
  void replay(Stream& stream) const override { recording_->replay(stream); }

 private:
  std::unique_ptr<Recording> recording_;
};

}  // namespace

void list_device_channel(DeviceChannel& channel) {
  const std::scoped_lock lock(open_channels().mutex);
  open_channels().channels.push_back(&channel);
}

void abort_device_channels() {
  const std::scoped_lock lock(open_channels().mutex);
  for (DeviceChannel* channel : open_channels().channels) channel->abort();
}

std::unique_ptr<Recording> tie_to_channels(std::unique_ptr<Recording> recording) {
  return std::make_unique<TiedRecording>(std::move(recording));
}

void release_device_channels() {
  const std::scoped_lock lock(open_channels().mutex);
  for (std::unique_ptr<Recording>* recording : open_channels().recordings) recording->reset();
  open_channels().channels.clear();
}

}  // namespace hetu::comm

// Serves a click model, and takes each new checkpoint of its training while it does.
//
//   python examples/recommend.py
//   echo user7 item3 | recommend runs/recommend/model.hetu runs/recommend/checkpoints
//
// Each line of input is a user and an item, and each line of output is the probability of a click.
#include <hetu/hetu.h>

#include <iostream>
#include <thread>

namespace {

namespace fs = std::filesystem;

/// Checkpoints appear whole, and their names sort by step.
fs::path newest_checkpoint(const fs::path& folder) {
  fs::path newest;
  for (const fs::directory_entry& file : fs::directory_iterator(folder)) {
    if (file.path().extension() == ".safetensors") newest = std::max(newest, file.path());
  }
  return newest;
}

/// An update that fails changes nothing, so the old weights go on serving.
void take_newest(hetu::Model& model, const fs::path& folder, fs::path& taken) {
  try {
    const fs::path newest = newest_checkpoint(folder);
    if (newest <= taken) return;
    taken = newest;
    model.update(newest);
    std::cerr << "Serving " << newest.filename().string() << '\n';
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: recommend MODEL CHECKPOINTS\n";
    return 2;
  }
  try {
    hetu::Model model = hetu::load_model(argv[1]);
    fs::path taken;
    take_newest(model, argv[2], taken);
    const std::jthread updater([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        std::this_thread::sleep_for(std::chrono::milliseconds(200));
        take_newest(model, argv[2], taken);
      }
    });
    for (std::string user, item; std::cin >> user >> item;) {
      const std::vector<hetu::Tensor> outputs = model({hetu::encode_strings({user}), hetu::encode_strings({item})});
      std::cout << outputs.front().values<float>().front() << '\n';
    }
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

// Continues some token ids with a decoder that `python examples/generate.py --export model.hetu` wrote.
//
//   generate model.hetu 20 464 1266 835
#include <hetu/hetu.h>

#include <iostream>
#include <string>
#include <vector>

int main(int count, char** words) try {
  const std::vector<std::string> arguments(words + 1, words + count);
  if (arguments.size() < 3) {
    std::cerr << "Usage: generate MODEL NEW_TOKENS ID...\n";
    return 2;
  }
  std::vector<int64_t> prompt;
  for (size_t i = 2; i < arguments.size(); ++i) prompt.push_back(std::stoll(arguments[i]));

  const hetu::Decoder decoder(hetu::load_model(arguments[0]));
  hetu::Generation generation = decoder.generate({prompt}, std::stoll(arguments[1]), {.temperature = 0});
  while (const auto token = generation.next()) std::cout << token->id << ' ' << std::flush;
  std::cout << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

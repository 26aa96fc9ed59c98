#include "cpu/tile_program.h"

#include <algorithm>

namespace hetu::cpu_kernels {
namespace {

using Place = TileProgram::Place;

class Allocation {
 public:
  Allocation(TileProgram& tiles, const KernelSpec& spec)
      : tiles_(tiles), spec_(spec), program_(*spec.program), end_(program_.operations.size()) {
    last_use_.resize(static_cast<size_t>(program_.first_operation()) + end_);
    for (size_t i = 0; i < end_; ++i) {
      for (const int operand : program_.operations[i].operands) {
        if (operand >= 0) last_use_[static_cast<size_t>(operand)] = i;
      }
    }
    for (const int output : program_.outputs) last_use_[static_cast<size_t>(output)] = end_;
  }

  void place_inputs() {
    tiles_.constants = program_.constants;
    tiles_.scratch_size = std::ssize(program_.constants) * TileProgram::kSplat;
    for (size_t input = 0; input < spec_.inputs.size(); ++input) {
      const Reading reading = reading_of(spec_.inputs[input], spec_.outputs[0]);
      // An input that is also an output is set aside, before any other output could overwrite it.
      const bool passes_through = last_use_[input] == end_;
      if (reading == Reading::Contiguous && !passes_through) {
        places_.push_back({Place::Kind::Argument, static_cast<int64_t>(input)});
      } else if (reading == Reading::Uniform && !passes_through) {
        places_.push_back(take(Place::Kind::Splat));
        tiles_.splats.push_back({input, places_.back()});
      } else {
        places_.push_back(take(Place::Kind::Register));
        tiles_.gathers.push_back({input, places_.back()});
      }
    }
    for (int64_t i = 0; i < std::ssize(program_.constants); ++i) {
      places_.push_back({Place::Kind::Splat, i * TileProgram::kSplat});
    }
  }

  void place_operations() {
    const std::vector<int>& outputs = program_.outputs;
    std::vector<bool> written(outputs.size());
    for (size_t i = 0; i < end_; ++i) {
      TileProgram::Operation operation{program_.operations[i].function, {}, read_operands(i)};
      const auto output = static_cast<size_t>(std::ranges::find(outputs, std::ssize(places_)) - outputs.begin());
      if (output < outputs.size() && !would_clobber(output, i)) {
        written[output] = true;
        operation.result = {Place::Kind::Argument, static_cast<int64_t>(spec_.inputs.size() + output)};
      } else {
        operation.result = take(Place::Kind::Register);
      }
      places_.push_back(operation.result);
      tiles_.operations.push_back(operation);
    }
    for (size_t output = 0; output < outputs.size(); ++output) {
      if (written[output]) continue;
      tiles_.stores.push_back({spec_.inputs.size() + output, places_[static_cast<size_t>(outputs[output])]});
    }
  }

 private:
  Place take(Place::Kind kind) {
    if (kind == Place::Kind::Register && !free_registers_.empty()) {
      const Place place = free_registers_.back();
      free_registers_.pop_back();
      return place;
    }
    const Place place{kind, tiles_.scratch_size};
    tiles_.scratch_size += kind == Place::Kind::Register ? TileProgram::kTile : TileProgram::kSplat;
    return place;
  }

  /// Also frees the registers that this operation is the last to read, so that its result can take one.
  std::array<Place, 3> read_operands(size_t operation) {
    const std::array<int, 3>& operands = program_.operations[operation].operands;
    std::array<Place, 3> places;
    for (size_t k = 0; k < operands.size() && operands[k] >= 0; ++k) {
      const auto value = static_cast<size_t>(operands[k]);
      places[k] = places_[value];
      const bool first_mention = std::ranges::find(operands, operands[k]) == &operands[k];
      if (first_mention && last_use_[value] == operation && places[k].kind == Place::Kind::Register) {
        free_registers_.push_back(places[k]);
      }
    }
    return places;
  }

  /// Whether writing `output` at `operation` would destroy an input that is read later.
  bool would_clobber(size_t output, size_t operation) const {
    for (size_t input = 0; input < spec_.inputs.size(); ++input) {
      if (spec_.inputs[input].buffer == spec_.outputs[output].buffer && last_use_[input] > operation) return true;
    }
    return false;
  }

  TileProgram& tiles_;
  const KernelSpec& spec_;
  const Program& program_;
  size_t end_;
  std::vector<size_t> last_use_;  // by value
  std::vector<Place> places_;     // by value
  std::vector<Place> free_registers_;
};

}  // namespace

TileProgram::TileProgram(const KernelSpec& spec) {
  Allocation allocation(*this, spec);
  allocation.place_inputs();
  allocation.place_operations();
}

}  // namespace hetu::cpu_kernels

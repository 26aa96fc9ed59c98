// The checks of the Executor's saves and loads, for front ends that have files of their own.
#pragma once

#include <filesystem>
#include <functional>

#include "hetu/core/state_dict.h"
#include "hetu/runtime/state.h"

namespace hetu {

/// Calls `read` once any save that a kill cut short in `folder` is finished or undone, while no other changes it.
void read_together(const std::filesystem::path& folder, const std::function<void()>& read);

/// Throws if another rank of the job makes the same save to `path` with another `digest` of its variables.
void refuse_overwriting(const std::filesystem::path& path, uint64_t digest);

/// The same for a state, if that knows of no job. With collectives by hand, each rank may hold other variables.
void refuse_overwriting(const State& state, const std::filesystem::path& path);

/// A variable whose name only a number tells from others'. The numbers follow the order of their making, so a program
/// that makes them in another order would load each other's values into them.
struct Namesake {
  Node variable;
  std::string name;
  std::string stem;  ///< What it shares with the others.
};

/// Tells the notes what the program calls a new variable and the models around it, such as "teacher". Its later
/// copies inherit that.
void set_identifiers(const Node& variable, std::vector<std::string> identifiers);

/// A note for a file's metadata on how each is used, in the graph of `outputs`, which are in the program's order.
Metadata describe_uses(const std::vector<Node>& outputs, const std::vector<Namesake>& namesakes);

/// Those notes for the names of `Executor::state_dict`.
Metadata uses_in(const State& state);

/// Throws if the notes show that namesakes have traded places. Graphs that merely differ, as for training and
/// inference, pass. `source` begins the error.
void refuse_swapped(const Metadata& saved, const Metadata& own, const std::string& source);

}  // namespace hetu

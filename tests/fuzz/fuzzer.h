// What a fuzzer defines, and what it may use. scripts/fuzz builds and runs them.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace hetu::fuzz {

/// Each fuzzer defines it: valid inputs from Hetu's own writers. `try_input` must take all of them without an error.
std::vector<std::string> seeds();

/// Each fuzzer defines it. It may throw a `hetu::Error`; any other exception is a finding.
void try_input(std::string_view bytes);

/// A folder of this process's own.
const std::filesystem::path& scratch_folder();

std::string read_file(const std::filesystem::path& path);

/// Returns the path of the file `name` in the scratch folder.
std::filesystem::path write_scratch(const std::string& name, std::string_view bytes);

/// Reports a finding unless `holds`.
void check(bool holds, std::string_view what);

}  // namespace hetu::fuzz

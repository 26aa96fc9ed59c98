// Which server holds which rows of a tensor.
#pragma once

#include <algorithm>

#include "core/mix.h"
#include "core/parallel.h"

namespace hetu::ps {

/// A dense tensor is cut into one run of rows for each server. A table is cut into blocks with one row for each
/// server, and a hash of the block's number rotates it: neither the first ids nor those of one stride share a server.
/// Either way, a shard keeps its rows in their order.
struct RowLayout {
  struct Place {
    int server;
    int64_t local;
  };

  Place place_of(int64_t row) const {
    if (servers == 1) return {0, row};
    if (scattered) return {static_cast<int>((row % servers + turn(row / servers)) % servers), row / servers};
    const int64_t shorter = rows / servers;
    const int64_t longer_rows = rows % servers * (shorter + 1);
    const auto server = static_cast<int>(row < longer_rows ? row / (shorter + 1) : (row - rows % servers) / shorter);
    return {server, row - run_of(server).begin};
  }

  /// Of a dynamic table's key. It is unrelated to the hashes by which a server finds and evicts its keys.
  Place place_of_key(int64_t key) const {
    const uint64_t bits = mix(static_cast<uint64_t>(key) - kMixIncrement) >> 32;
    return {static_cast<int>(bits * static_cast<uint64_t>(servers) >> 32), key};
  }

  int64_t row_at(int server, int64_t local) const {
    return scattered ? local * servers + (server + servers - turn(local)) % servers : run_of(server).begin + local;
  }

  /// How many of the rows below `row` the server has.
  int64_t rows_before(int server, int64_t row) const {
    if (scattered) return row / servers + (row_at(server, row / servers) < row ? 1 : 0);
    const Range run = run_of(server);
    return std::clamp(row, run.begin, run.end) - run.begin;
  }

  int64_t rows_of(int server) const { return rows_before(server, rows); }

  /// Whether each shard is one run of rows.
  bool in_runs() const { return !scattered || servers == 1; }

  int64_t rows = 0;
  int servers = 1;
  bool scattered = false;

 private:
  Range run_of(int server) const { return share_of(rows, server, servers); }

  int64_t turn(int64_t block) const {
    uint64_t bits = static_cast<uint64_t>(block) * 0x9E3779B97F4A7C15U;
    bits = (bits ^ (bits >> 32)) * 0x9E3779B97F4A7C15U;
    return static_cast<int64_t>(((bits >> 32) * static_cast<uint64_t>(servers)) >> 32);
  }
};

}  // namespace hetu::ps

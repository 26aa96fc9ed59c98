#include "checkpoint/shards.h"

#include <algorithm>
#include <chrono>
#include <random>
#include <thread>

#include "backend/meeting.h"
#include "checkpoint/background_save.h"
#include "hetu/core/timeout.h"
#include "io/checksum.h"

namespace hetu {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHexDigits = "0123456789abcdef";
constexpr size_t kTokenDigits = 16;
constexpr size_t kMostOpenShards = 256;

// Only a name that we could have given is ever opened or deleted.
bool is_token(const std::string& name) {
  return name.size() == kTokenDigits && name.find_first_not_of(kHexDigits) == std::string::npos;
}

// Beside the file itself, if `path` is a link.
fs::path shards_of(const fs::path& path) {
  std::error_code error;
  return fs::absolute(behind_links(path), error).string().append(kShardsSuffix);
}

fs::path shard_file(const fs::path& folder, int shard) { return folder / message("{}.safetensors", shard); }

bool is_there(const fs::path& path) {
  std::error_code error;
  return fs::exists(path, error);
}

std::string list_checksum(const std::string& token, const std::string& workers) {
  return checksum(Metadata{{token, workers}});
}

/// One worker's part in one save. The leader's takes all the shards with it, unless they were committed.
class Save {
 public:
  Save(const Peers& peers, const fs::path& path, Metadata header, std::function<void()> when_saved)
      : rank_(peers.rank()),
        workers_(peers.size()),
        path_(path.empty() ? path : fs::absolute(path)),
        header_(std::move(header)),
        when_saved_(std::move(when_saved)) {}
  Save(const Save&) = delete;
  Save& operator=(const Save&) = delete;

  ~Save() {
    if (folder_.empty()) return;
    end_waiting();
    if (!index_file_) return;
    std::error_code error;
    // Each of the others may yet rename or delete its file, which spoils one attempt.
    for (int attempt = 0; attempt <= workers_ && is_there(folder_); ++attempt) fs::remove_all(folder_, error);
    fs::remove(folder_.parent_path(), error);
  }

  /// The leader's first step. It returns the name of the shards' folder.
  std::string begin() {
    index_file_.emplace(path_);
    folder_ = shards_of(path_) / fresh_token();
    std::error_code error;
    fs::create_directories(under_way(), error);
    require(!error, ErrorKind::Io, "cannot make {}: {}", folder_.string(), error.message());
    return folder_.filename();
  }

  void open_shard(const std::string& token) {
    folder_ = shards_of(path_) / token;
    // Making it anew asks the file server, whereas looking for it may be answered from a cache.
    std::error_code error;
    const bool made = fs::create_directory(folder_, error);
    if (made) fs::remove(folder_, error);
    require(!made && !error, ErrorKind::Io,
            "cannot save {}: rank {} does not see the folder that rank 0 made for it. All workers must name the same "
            "path, on a file system that they share",
            path_.string(), rank_);
    shard_file_.emplace(shard_file(folder_, rank_));
  }

  void plan(const std::vector<std::string>& descriptions) {
    index_ = ShardIndex::merge(descriptions);
    const std::string prefix = ShardIndex::private_prefix(rank_);
    Holdings listed;
    for (const auto& [name, holding] : holdings)
      listed[index_.entries.contains(prefix + name) ? prefix + name : name] = holding;
    holdings = std::move(listed);
  }

  /// Also finds the checksums of what the servers hold, which is read only this once.
  void write_shard() {
    const std::vector<std::string> names = own_names();
    std::map<std::string, TensorType> types;
    for (const std::string& name : names) types[name] = {holdings.at(name).whole.dtype, holdings.at(name).box.size};
    for (const std::string& name : write_safetensors_header(*shard_file_, types, {{"format", "hetu-shard"}})) {
      Holding& holding = holdings.at(name);
      Checksum sum;
      for (const Box& run : holding.box.runs(holding.whole.dtype)) {
        const Tensor values = holding.read(run).to(cpu());
        if (holding.fetch) holding.checksum = sum.add(values.data(), values.bytes()).value;
        shard_file_->write(values.data(), values.bytes());
      }
    }
    shard_file_->close();
    shard_file_->publish();
  }

  void commit() {
    header_["shards"] = folder_.filename();
    header_["workers"] = std::to_string(workers_);
    header_["shards_checksum"] = list_checksum(header_["shards"], header_["workers"]);
    std::string bytes = index_.encode();
    write_safetensors(*index_file_, {{"index", Tensor::wrap(bytes.data(), {std::ssize(bytes)}, DType::UInt8)}},
                      header_);
    index_file_->close();
    sync_folder(folder_.parent_path());
    sync_folder(folder_.parent_path().parent_path());
    index_file_->publish();
    index_file_.reset();
    remove_shards(path_, header_["shards"]);
    if (when_saved_) when_saved_();
    end_waiting();
  }

  void copy_own_tensors() {
    Holdings own;
    for (const std::string& name : own_names()) {
      (own[name] = holdings.at(name)).tensor = holdings.at(name).tensor.copy_to(cpu());
    }
    holdings = std::move(own);
  }

  /// The training thread has the communicator, so here the workers hear of each other through the folder.
  void finish_in_background() {
    try {
      write_shard();
    } catch (const Error&) {
      expect_written(is_there(under_way()));  // After another's failure the leader deletes this file too.
      throw;
    }
    holdings.clear();
    if (rank_ == 0) {
      for (int shard = 1; shard < workers_; ++shard) {
        wait_for(shard, [&] { return is_there(shard_file(folder_, shard)) || !is_there(under_way()); });
        expect_written(is_there(shard_file(folder_, shard)));
      }
      commit();
      return;
    }
    wait_for(0, [&] { return !is_there(under_way()); });
    expect_written(is_there(path_));
    InputFile file(path_);
    expect_written(Metadata(SafetensorsReader(file).metadata())["shards"] == folder_.filename());
  }

  Holdings holdings;

 private:
  /// It exists until the leader has committed, or a worker has failed. Removing it works on a full disk too.
  fs::path under_way() const { return folder_ / "under-way"; }

  void end_waiting() const {
    std::error_code error;
    fs::remove(under_way(), error);
  }

  std::vector<std::string> own_names() const {
    std::vector<std::string> names;
    for (const auto& [name, entry] : index_.entries) {
      if (std::ranges::count(entry.pieces, rank_, &ShardIndex::Piece::shard) > 0) names.push_back(name);
    }
    return names;
  }

  void wait_for(int rank, const std::function<bool()>& done) const {
    using Clock = std::chrono::steady_clock;
    for (const auto start = Clock::now(); !done(); std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
      require(std::chrono::duration<double>(Clock::now() - start).count() < job_timeout(), ErrorKind::Timeout,
              "cannot save {}: rank {} has not finished its part within {} s", path_.string(), rank, job_timeout());
    }
  }

  void expect_written(bool written) const {
    require(written, ErrorKind::Io, "cannot save {}: another worker could not write its part", path_.string());
  }

  int rank_;
  int workers_;
  fs::path path_;
  fs::path folder_;
  Metadata header_;
  ShardIndex index_;
  std::function<void()> when_saved_;
  std::optional<AtomicFile> index_file_;
  std::optional<AtomicFile> shard_file_;
};

/// Opens the files of a checkpoint's shards when their tensors are asked for.
class ShardFiles {
 public:
  explicit ShardFiles(fs::path folder) : folder_(std::move(folder)) {}

  StoredTensor::Location locate(int shard, const std::string& name, const TensorType& type) {
    if (!open_.contains(shard)) {
      if (open_.size() == kMostOpenShards) open_.clear();
      const auto file = std::make_shared<InputFile>(shard_file(folder_, shard));
      open_[shard] = {file, SafetensorsReader(*file).entries()};
    }
    const auto& [file, entries] = open_.at(shard);
    const auto entry = entries.find(name);
    file->expect(entry != entries.end() && entry->second.type == type, "it is damaged: it lacks \"{}\" as {}", name,
                 type);
    return {file, entry->second.offset};
  }

 private:
  fs::path folder_;
  std::map<int, std::pair<std::shared_ptr<InputFile>, std::map<std::string, SafetensorsReader::Entry>>> open_;
};

}  // namespace

std::string fresh_token() {
  std::random_device entropy;
  std::string token;
  while (token.size() < kTokenDigits) token += kHexDigits[entropy() % kHexDigits.size()];
  return token;
}

void save_in_shards(const Peers& peers, Holdings holdings, const fs::path& path, const Metadata& header,
                    const SaveOptions& options) {
  const auto save = std::make_shared<Save>(peers, path, header, options.when_saved);
  save->holdings = std::move(holdings);
  const std::string token = peers.gather([&] { return peers.leads() ? save->begin() : ""; }).front();
  bool served = false;
  save->plan(peers.gather([&] {
    save->open_shard(token);
    for (auto& [name, holding] : save->holdings) {
      served |= holding.fetch != nullptr;
      if (!holding.fetch)
        holding.checksum = Checksum().add(holding.tensor.to(cpu()).data(), holding.tensor.bytes()).value;
    }
    return ShardIndex::describe(save->holdings);
  }));

  // Servers keep no second copy of their tables, so training must wait while those are read.
  const bool background = options.background && !served;
  const std::vector<std::string> ready = peers.gather([&] {
    background ? save->copy_own_tensors() : save->write_shard();
    return served ? ShardIndex::describe(save->holdings) : "";
  });
  if (background) {
    save_in_background([save] { save->finish_in_background(); });
    return;
  }
  peers.together([&] {
    if (!peers.leads()) return;
    if (served) save->plan(ready);
    save->commit();
  });
}

StoredTensors open_shards(const Peers& peers, SafetensorsReader& reader, const InputFile& file, const fs::path& path) {
  Metadata header = reader.metadata();
  const Tensor bytes = reader.read_tensors()["index"];
  file.expect(bytes.defined() && is_token(header["shards"]) &&
                  header["shards_checksum"] == list_checksum(header["shards"], header["workers"]),
              "it is damaged: it does not say where its shards are");
  const fs::path folder = shards_of(path) / header["shards"];
  file.expect(is_there(folder), "it was saved by a job, and its shards are missing: {} must be copied or moved with it",
              folder.string());

  const auto files = std::make_shared<ShardFiles>(folder);
  // A rank that loads by itself is still that rank of its job.
  const bool by_itself = peers.size() == 1 && has_joined_job();
  const int rank = by_itself ? Communicator::world().rank() : peers.rank();
  const int size = by_itself ? Communicator::world().size() : peers.size();
  const int holder = header["workers"] == std::to_string(size) ? rank : -1;
  const std::string prefix = ShardIndex::private_prefix(holder);
  StoredTensors tensors;
  try {
    const ShardIndex index = ShardIndex::decode({static_cast<const char*>(bytes.data()), bytes.bytes()});
    for (const auto& item : index.entries) {
      const bool is_own = item.first.starts_with(prefix);
      if (!is_own && item.first.starts_with(ShardIndex::kPrivate)) continue;
      std::vector<StoredTensor::Piece> pieces;
      for (const ShardIndex::Piece& piece : item.second.tiling(holder)) {
        const TensorType type{item.second.type.dtype, piece.box.size};
        const auto locate = [files, shard = piece.shard, name = item.first, type] {
          return files->locate(shard, name, type);
        };
        pieces.push_back({piece.box, locate, piece.checksum});
      }
      StoredTensor tensor(item.second.type, std::move(pieces));
      if (is_own) tensors.insert_or_assign(item.first.substr(prefix.size()), std::move(tensor));
      else tensors.emplace(item.first, std::move(tensor));
    }
  } catch (const Error& error) {
    file.expect(false, "it is damaged: {}", error.what());
  }
  return tensors;
}

void remove_shards(const fs::path& path, const std::string& keep) {
  const fs::path folder = shards_of(path);
  std::vector<fs::path> stale;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (is_token(name) && name != keep) stale.push_back(entry->path());
  }
  for (const fs::path& each : stale) fs::remove_all(each, error);
  if (!stale.empty() && keep.empty() && !fs::is_symlink(folder, error)) fs::remove(folder, error);
}

}  // namespace hetu

#include "hetu/runtime/decoder.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <utility>

#include "hetu/core/settings.h"
#include "io/checksum.h"
#include "model/generation/decoder_graph.h"
#include "model/generation/sampling.h"

namespace hetu {
namespace {

// More prompts wait for these to end, which bounds the cache.
constexpr size_t kMostSequences = 24;

std::atomic<uint64_t> generations{0};

}  // namespace

class Generation::Progress {
 public:
  Progress(std::shared_ptr<DecoderGraph> graph, std::vector<std::vector<int64_t>> prompts, int64_t max_new_tokens,
           Sampling sampling)
      : graph_(std::move(graph)), sampling_(std::move(sampling)) {
    if (!sampling_.stop) sampling_.stop = graph_->stop_tokens;
    const std::array<uint64_t, 2> key{sampling_.seed.value_or(default_seed()), sampling_.seed ? 0 : ++generations};
    for (size_t number = 0; number < prompts.size(); ++number) {
      const int64_t length = std::ssize(prompts[number]);
      const int64_t end = length + std::min(max_new_tokens, graph_->context - length);
      const uint64_t seed = Checksum().add(key.data(), sizeof key).add(&number, sizeof number).value;
      if (end > length) waiting_.push_back({number, std::move(prompts[number]), end, seed});
    }
  }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { graph_->give_back(std::move(cache_)); }

  std::optional<Token> next(void (*poll)()) {
    const std::unique_lock turn(mutex_, std::try_to_lock);
    require(turn.owns_lock(), ErrorKind::Value, "another thread is reading this generation");
    require(!has_failed_, ErrorKind::Value, "this generation has failed or was interrupted, and cannot go on");
    if (ready_.empty()) {
      has_failed_ = true;
      advance(poll);
      has_failed_ = false;
    }
    if (ready_.empty()) return std::nullopt;
    const Token token = ready_.front();
    ready_.pop_front();
    return token;
  }

 private:
  struct Sequence {
    size_t number;
    std::vector<int64_t> ids;
    int64_t end;  // the most ids
    uint64_t seed;
    std::mt19937_64 random{seed};
    CacheSpan span{};
    bool has_ended = false;
  };

  void advance(void (*poll)()) {
    std::erase_if(running_, [](const Sequence& sequence) { return sequence.has_ended; });
    if (running_.empty()) admit_sequences();
    if (running_.empty()) return graph_->give_back(std::move(cache_));
    const auto unread = std::ranges::find(running_, 0, [](const Sequence& each) { return each.span.length; });
    if (unread != running_.end()) return extend(*unread, cache_->read(unread->ids, unread->span, false, poll));
    std::vector<int64_t> ids;
    std::vector<CacheSpan*> spans;
    for (Sequence& sequence : running_) {
      ids.push_back(sequence.ids.back());
      spans.push_back(&sequence.span);
    }
    const Tensor logits = cache_->step(ids, spans, poll);
    for (size_t row = 0; row < running_.size(); ++row) extend(running_[row], logits.rows(static_cast<int64_t>(row), 1));
  }

  void admit_sequences() {
    int64_t slots = 0;
    for (; !waiting_.empty() && running_.size() < kMostSequences; waiting_.pop_front()) {
      Sequence& sequence = running_.emplace_back(std::move(waiting_.front()));
      sequence.span.start = std::exchange(slots, slots + sequence.end);
    }
    if (slots == 0) return;
    graph_->give_back(std::move(cache_));
    cache_ = graph_->take_cache(slots);
  }

  void extend(Sequence& sequence, const Tensor& logits) {
    const int64_t id = draw_token(logits.values<float>(), sequence.ids, sampling_, sequence.random);
    sequence.ids.push_back(id);
    sequence.has_ended = std::ssize(sequence.ids) == sequence.end || std::ranges::count(*sampling_.stop, id) > 0;
    ready_.push_back({sequence.number, id});
  }

  std::shared_ptr<DecoderGraph> graph_;
  Sampling sampling_;
  std::mutex mutex_;
  std::deque<Sequence> waiting_;
  std::vector<Sequence> running_;
  std::deque<Token> ready_;
  std::unique_ptr<KeyValueCache> cache_;
  bool has_failed_ = false;
};

Generation::Generation(std::unique_ptr<Progress> progress) : progress_(std::move(progress)) {}
Generation::Generation(Generation&&) noexcept = default;
Generation& Generation::operator=(Generation&&) noexcept = default;
Generation::~Generation() = default;

std::optional<Token> Generation::next(void (*poll)()) { return progress_->next(poll); }

Decoder::Decoder(Model model) : graph_(std::make_shared<DecoderGraph>(std::move(model))) {}

Generation Decoder::generate(std::vector<std::vector<int64_t>> prompts, int64_t max_new_tokens,
                             const Sampling& sampling) const {
  require(max_new_tokens >= 0, ErrorKind::Value, "max_new_tokens is {}, but cannot be negative", max_new_tokens);
  check_sampling(sampling);
  for (const int64_t id : sampling.stop.value_or(std::vector<int64_t>{})) graph_->check({&id, 1}, "stop");
  for (size_t number = 0; number < prompts.size(); ++number) {
    const std::string name = prompts.size() == 1 ? "the prompt" : message("prompt {}", number);
    graph_->check(prompts[number], name);
    require(std::ssize(prompts[number]) < context() || max_new_tokens == 0, ErrorKind::Value,
            "{} fills the model's context of {} tokens, so none can follow", name, context());
  }
  return Generation(std::make_unique<Generation::Progress>(graph_, std::move(prompts), max_new_tokens, sampling));
}

Tensor Decoder::logits(const std::vector<int64_t>& ids, void (*poll)()) const {
  graph_->check(ids, "the text");
  std::unique_ptr<KeyValueCache> cache = graph_->take_cache(std::ssize(ids));
  CacheSpan span;
  Tensor all = cache->read(ids, span, true, poll);
  graph_->give_back(std::move(cache));
  return all;
}

int64_t Decoder::context() const { return graph_->context; }
int64_t Decoder::vocabulary() const { return graph_->vocabulary; }
const std::vector<int64_t>& Decoder::stop_tokens() const { return graph_->stop_tokens; }
void Decoder::save(const std::filesystem::path& path) const { graph_->model.save(path); }

}  // namespace hetu

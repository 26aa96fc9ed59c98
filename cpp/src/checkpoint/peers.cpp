#include "checkpoint/peers.h"

#include <algorithm>

#include "backend/meeting.h"
#include "runtime/servers/served_variables.h"
#include "runtime/variable_store.h"

namespace hetu {
namespace {

constexpr char kSucceeded = 'S';

// The servers take a short text from each worker at a time, and an empty one means that it has finished.
std::vector<std::string> exchange_through(ServerClient& client, const std::string& text) {
  constexpr size_t kPortion = 60'000;
  std::vector<std::string> texts(static_cast<size_t>(client.workers()));
  for (size_t sent = 0, more = 1; more > 0; sent += kPortion) {
    const std::string portion = text.substr(std::min(sent, text.size()), kPortion);
    const std::vector<std::string> portions = client.all_gather(">" + portion);
    more = 0;
    for (size_t worker = 0; worker < texts.size(); ++worker) {
      if (!portions[worker].empty()) texts[worker].append(portions[worker], 1);
      more += portions[worker].size() > kPortion ? 1 : 0;
    }
  }
  std::erase(texts, "");
  return texts;
}

}  // namespace

Peers::Peers(const VariableStore& store, std::string_view purpose)
    : purpose_(purpose), communicator_(store.communicator()) {
  if (communicator_) {
    rank_ = communicator_->rank();
    size_ = communicator_->size();
    // So that a worker who comes alone is told why the job ends.
    meet(*communicator_, "a save or a load, which all workers must call unless each has the whole training state");
  } else if (store.servers() != nullptr && store.servers()->client().workers() > 1) {
    client_ = &store.servers()->client();
    const std::string own = std::to_string(client_->rank());
    const std::vector<std::string> present = exchange(own);
    rank_ = static_cast<int>(std::ranges::find(present, own) - present.begin());
    size_ = static_cast<int>(present.size());
  }
}

std::vector<std::string> Peers::exchange(const std::string& text) const {
  const std::string own = purpose_ + "\n" + text;
  std::vector<std::string> texts;
  if (communicator_) {
    const Tensor bytes = Tensor::from(std::vector<uint8_t>(own.begin(), own.end()), {std::ssize(own)});
    for (const Tensor& each : communicator_->all_gather_each(bytes)) {
      texts.emplace_back(static_cast<const char*>(each.data()), each.bytes());
    }
  } else {
    texts = exchange_through(*client_, own);
  }
  for (size_t peer = 0; peer < texts.size(); ++peer) {
    require(texts[peer].starts_with(purpose_ + "\n"), ErrorKind::Communication,
            "every worker must call {} at the same point, but rank {} does something else", purpose_, peer);
    texts[peer].erase(0, purpose_.size() + 1);
  }
  return texts;
}

std::vector<std::string> Peers::gather(const std::function<std::string()>& work) const {
  if (size_ == 1) return {work()};
  std::string outcome;
  std::exception_ptr own_failure;
  const auto note = [&](ErrorKind kind, const char* what) {
    own_failure = std::current_exception();
    outcome = static_cast<char>(kind) + std::string(what);
  };
  try {
    outcome = kSucceeded + work();
  } catch (const Error& error) {
    note(error.kind(), error.what());
  } catch (const std::exception& error) {
    note(ErrorKind::Communication, error.what());
  }
  std::vector<std::string> outcomes = exchange(outcome);
  if (own_failure) std::rethrow_exception(own_failure);
  require(std::ssize(outcomes) == size_, ErrorKind::Communication, "a worker finished in the middle of {}", purpose_);
  for (size_t peer = 0; peer < outcomes.size(); ++peer) {
    const char status = outcomes[peer][0];
    outcomes[peer].erase(0, 1);
    if (status != kSucceeded) fail(static_cast<ErrorKind>(status), "on rank {}: {}", peer, outcomes[peer]);
  }
  return outcomes;
}

void Peers::together(const std::function<void()>& work) const {
  gather([&] {
    work();
    return std::string();
  });
}

void Peers::broadcast(const Tensor& tensor, int root) const {
  if (communicator_) communicator_->broadcast(tensor, root);
}

}  // namespace hetu

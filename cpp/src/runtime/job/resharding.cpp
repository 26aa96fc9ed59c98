#include "runtime/job/resharding.h"

#include <cstring>

#include "backend/backlog.h"
#include "hetu/core/settings.h"
#include "parallel/redistribute.h"
#include "runtime/run_context.h"

namespace hetu {

Tensor shard_of(const Tensor& whole, const Sharding& sharding, int place) {
  Tensor shard = Tensor::empty(sharding.shape_at(place, whole.shape()), whole.dtype());
  const auto width = static_cast<int64_t>(size_of(whole.dtype()));
  sharding.runs_at(place, whole.shape()).for_each(0, shard.elements(), [&](int64_t from, int64_t to, int64_t count) {
    std::memcpy(static_cast<char*>(shard.data()) + to * width, static_cast<const char*>(whole.data()) + from * width,
                static_cast<size_t>(count * width));
  });
  return shard;
}

Tensor reshard(const Tensor& shard, const TensorType& whole, const Sharding& from, const Sharding& to,
               const Workers& workers, const Origin& origin) {
  Graph graph;
  graph.origin = origin;
  const Value given = shard.defined() ? feed(graph, 0, shard.type()) : Value{};
  const Value made = Redistributor(graph, workers).convert({from, given}, to, whole).local;
  if (made) result(made, 0);
  const CachedPlan cached{.plan = compile(graph, {.threads = num_threads()}),
                          .forms = {{made ? FetchForm::Kind::Dense : FetchForm::Kind::Nothing}}};
  RunContext context;
  DerivedValues derived;
  context.feeds.addresses = {shard.data()};
  Tensor next = context.replay(cached, derived, nullptr).front().tensor;
  await_backlog();
  return next;
}

}  // namespace hetu
